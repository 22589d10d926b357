"""An MCP server for tests that speaks the protocol by hand, so it starts at once and can misbehave.

Arguments: a name, then any of `stubborn` (outlives its input and SIGTERM), `silent` and `meet=NAME` (answers
only once that server has started). It writes its pid, and those of its children, to NAME.pids.
If there is a file NAME.tools, it lists the entries in that, and each replies with its argument `result`.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

NAME, *MODES = sys.argv[1:]
HINTS = {
    "echo": {"readOnlyHint": True},
    "pid": {"readOnlyHint": True},
    "reply": {"readOnlyHint": True},
    "hang": {"readOnlyHint": True},
    "die_once": {"readOnlyHint": True},
    "die": None,
    "notes.add": {"destructiveHint": False},
    "notes_add": {"destructiveHint": False, "idempotentHint": True},
    "erase": {"destructiveHint": True},
    "spawn": {"readOnlyHint": False},
}
PAGE = 3


def record(pid):
    with open(f"{NAME}.pids", "a") as file:
        print(pid, file=file)


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(value):
    return {"content": [{"type": "text", "text": value}]}


def call(name, args, meta):
    if name == "die" or (name == "die_once" and not Path("died").exists()):
        Path("died").touch()
        sys.exit("out of cheese")
    if name == "spawn":
        record(subprocess.Popen(["sleep", "100"]).pid)
    if name == "echo":
        progress = {"progressToken": meta["progressToken"], "progress": 1, "total": 4, "message": "begun"}
        send(method="notifications/progress", params=progress)
        return text(json.dumps({"args": args, "env": dict(os.environ)}))
    if name == "hang":
        return None
    return args if name == "reply" else text(str(os.getpid()) if name == "pid" else name)


def answer(method, params):
    if method == "initialize":
        info = {"name": NAME, "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
    if (listed := Path(f"{NAME}.tools")).exists():
        is_list = method == "tools/list"
        return {"tools": json.loads(listed.read_text())} if is_list else params["arguments"]["result"]
    if method == "tools/list":
        start = int(params.get("cursor") or 0)
        tools = [
            {"name": name, "inputSchema": {"type": "object"}, **({"annotations": hints} if hints else {})}
            for name, hints in list(HINTS.items())[start : start + PAGE]
        ]
        return {"tools": tools, **({"nextCursor": str(start + PAGE)} if start + PAGE < len(HINTS) else {})}
    return call(params["name"], params.get("arguments") or {}, params.get("_meta") or {})


if "stubborn" in MODES:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
record(os.getpid())
print("a banner that is not JSON", flush=True)
for mode in MODES:
    while mode.startswith("meet=") and not Path(f"{mode[5:]}.pids").exists():
        time.sleep(0.01)
for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "notifications/cancelled":
        Path("cancelled").touch()
    if "id" not in request or "silent" in MODES:
        continue
    if request["method"] not in ("initialize", "tools/list", "tools/call"):
        send(id=request["id"], error={"code": -32601, "message": "Method not found"})
    elif (result := answer(request["method"], request.get("params") or {})) is not None:
        send(id=request["id"], **(result if "error" in result else {"result": result}))
if "stubborn" in MODES:
    time.sleep(100)
