"""Which packages the `python` tool has, so that a model does not write code for others."""

from __future__ import annotations

from functools import cache
from importlib.machinery import PathFinder
from importlib.metadata import distributions
from site import getsitepackages

from goalgraph.wording import some_of

# Those that models reach for, by the names that they import.
_USUAL = """numpy pandas matplotlib polars scipy sklearn statsmodels sympy seaborn plotly PIL duckdb pyarrow
    openpyxl xlsxwriter python_calamine pypdf docx pptx reportlab bs4 lxml yaml networkx requests pytest"""
_EXPECTED = ("pandas", "matplotlib", "scipy", "openpyxl")
_MOST_LISTED = 250


@cache
def usual_packages() -> str:
    """A sentence for the tool's description. The tool's Python is isolated, so only site-packages count."""
    present = [name for name in _USUAL.split() if PathFinder.find_spec(name, getsitepackages())]
    absent = [name for name in _EXPECTED if name not in present]
    sentence = f"It has {', '.join(['the standard library', *present])}"
    return f"{sentence}, but no {', '.join(absent)}." if absent else f"{sentence}."


def all_packages() -> str:
    """A sentence for the error of a failed import. It blocks."""
    names = {str(found.name).lower() for found in distributions(path=getsitepackages())}
    return f"The installed packages are: {some_of(sorted(names), _MOST_LISTED)}"
