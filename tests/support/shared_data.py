"""The public data sets, which are kept beside the checkout for their size and licences."""

import pytest

from tests.support.needs import need

# How many files each pattern has to find. Some tests take whatever they find, and would pass on less.
FILES = {
    "bfcl.jsonl": 1,
    "gsm8k.jsonl": 1,
    "plans/nestful.jsonl": 1,
    "plans/nestful_tools.json": 1,
    "qa/corpus.jsonl": 1,
    "qa/questions.jsonl": 1,
    "wire/*.json": 22,
    "workflow_stats.jsonl": 1,
    "workflows/*.json": 13,
}


def need_data(folder):
    """Skip without the folder. If it is there but incomplete, CI fails."""
    if not folder.is_dir():
        pytest.skip("the data sets are not in ../shared/data")
    found = {pattern: sum(path.stat().st_size > 0 for path in folder.glob(pattern)) for pattern in FILES}
    lacking = [f"{name} ({found[name]} of {count})" for name, count in FILES.items() if found[name] < count]
    need(not lacking, f"../shared/data is incomplete: it lacks {', '.join(lacking)}")
    return folder
