"""The layers of goalgraph.tools hold for typing imports too, which `lint-imports` is set to ignore."""

import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest

PACKAGE = "goalgraph.tools"


@pytest.fixture(scope="module")
def graph():
    return grimp.build_graph("goalgraph", exclude_type_checking_imports=False, cache_dir=None)


def test_no_layer_imports_a_higher_one(graph):
    settings = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))
    contracts = settings["tool"]["importlinter"]["contracts"]
    (contract,) = [contract for contract in contracts if contract.get("containers") == [PACKAGE]]
    layers = [set(layer.split(" | ")) for layer in contract["layers"]]
    assert not graph.find_illegal_dependencies_for_layers(layers, containers={PACKAGE})


def test_no_modules_import_each_other_in_a_circle(graph):
    modules = graph.find_descendants(PACKAGE)
    imports = {module: graph.find_modules_directly_imported_by(module) & modules for module in modules}
    TopologicalSorter(imports).prepare()  # raises CycleError, which names the circle
