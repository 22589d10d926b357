import json
import shlex
import sys

import pytest

from goalgraph.errors import missing_extra


@pytest.mark.parametrize(
    ("origin", "target"),
    [
        ({"url": "file:///my%20code/gg", "dir_info": {}}, ["/my code/gg[tables]"]),
        ({"url": "file:///gg", "dir_info": {"editable": True}}, ["-e", "/gg[tables]"]),
        ({"url": "file:///gg.whl", "archive_info": {}}, ["goalgraph[tables] @ file:///gg.whl"]),
        (
            {"url": "https://example.org/gg", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            ["goalgraph[tables] @ git+https://example.org/gg@abc"],
        ),
        (
            {"url": "file:///gg", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            ["goalgraph[tables] @ git+file://localhost/gg@abc"],
        ),
        (None, [".[tables]"]),
    ],
)
def test_an_extra_is_added_from_where_goalgraph_came(origin, target, tmp_path, monkeypatch):
    info = tmp_path / "goalgraph-0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: goalgraph\nVersion: 0\n")
    if origin:
        (info / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.syspath_prepend(tmp_path)
    command = str(missing_extra("This", "tables")).partition("Add it with: ")[2]
    assert shlex.split(command) == [sys.executable, "-m", "pip", "install", *target]
