import pytest

from tests.support import needs
from tests.support.shared_data import FILES, need_data

FAILS, SKIPS = pytest.fail.Exception, pytest.skip.Exception


@pytest.mark.parametrize(("in_ci", "outcome"), [(True, FAILS), (False, SKIPS)])
def test_an_incomplete_folder_fails_in_ci_and_an_absent_one_never_does(tmp_path, monkeypatch, in_ci, outcome):
    def ending(folder):
        with pytest.raises((FAILS, SKIPS)) as raised:
            need_data(folder)
        return raised.type, str(raised.value).partition(" lacks ")[2]

    monkeypatch.setattr(needs, "_NOTHING_MAY_BE_MISSING", in_ci)
    assert ending(tmp_path / "absent") == (SKIPS, "")
    for pattern, count in FILES.items():
        (tmp_path / pattern).parent.mkdir(exist_ok=True)
        for number in range(count):
            (tmp_path / pattern.replace("*", str(number))).write_text("{}")
    assert need_data(tmp_path) == tmp_path

    (tmp_path / "wire" / "0.json").unlink()
    (tmp_path / "bfcl.jsonl").write_text("")
    assert ending(tmp_path) == (outcome, "bfcl.jsonl (0 of 1), wire/*.json (21 of 22)")
