"""The process ends cleanly while a daemon thread is inside a native library."""

import socket
import subprocess
import sys

import pytest

from tests.support.cli import finish, spawn, write_goal

# The first model call imports the HTTP client, which loads certificates. This draws that moment out.
SIGNAL_IN_FIRST_CALL = """
import os, signal, ssl, sys, time
create = ssl.create_default_context

def slowly(*args, **options):
    ssl.create_default_context = create
    os.kill(os.getpid(), signal.SIGINT)
    for _ in range(20):
        create()
    os.write(1, b"loaded")
    return create(*args, **options)

ssl.create_default_context = slowly
import goalgraph
try:
    goalgraph.run("Say hello", model={"name": "openai/any", "base_url": sys.argv[1], "api_key": "a-test-key"})
except KeyboardInterrupt:
    sys.exit(130)
"""

STUCK_TOOL = '''
import ctypes, threading
from goalgraph import tool

log = open("log.txt", "w")

@tool(timeout=0.2, idempotent=True)
def stuck() -> None:
    """Stay in a thread, while the C library has a clean-up to do that would crash it."""
    libc = ctypes.CDLL(None)
    getattr(libc, "__cxa_atexit")(libc.abort, None, None)
    log.write("begun")
    threading.Event().wait()
'''


@pytest.mark.slow
def test_the_exit_waits_for_an_import_in_another_thread():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}/v1"
        done = subprocess.run([sys.executable, "-c", SIGNAL_IN_FIRST_CALL, address], capture_output=True)
    assert (done.returncode, done.stdout) == (130, b"loaded"), done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="it calls the C library")
def test_the_command_does_not_clean_up_under_an_abandoned_thread(tmp_path):
    goal = write_goal(tmp_path, {"id": "a", "tool": "stuck", "retries": 0}, source=STUCK_TOOL)
    outcome = finish(spawn("run", goal, "--json", cwd=tmp_path))
    assert (outcome.code, outcome.json["status"]) == (1, "failed")
    assert (tmp_path / "log.txt").read_text() == "begun"
