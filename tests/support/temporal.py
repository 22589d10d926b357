"""A real Temporal dev server, and workers on task queues of their own."""

import os
import shutil
import socket
import subprocess
import time
import uuid
from contextlib import contextmanager

GIVEN_ADDRESS = os.environ.get("GOALGRAPH_TEST_TEMPORAL")  # read before the tests' environment is emptied


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def can_serve():
    return bool(GIVEN_ADDRESS or shutil.which("temporal"))


@contextmanager
def dev_server():
    """Gives its address."""
    if GIVEN_ADDRESS:
        yield GIVEN_ADDRESS
        return
    port = free_port()
    command = ["temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            ready = ["temporal", "operator", "namespace", "describe", "-n", "default", "--address"]
            while subprocess.run([*ready, f"127.0.0.1:{port}"], capture_output=True).returncode:
                assert server.poll() is None, "Temporal's dev server did not start"
                time.sleep(0.2)
            yield f"127.0.0.1:{port}"
        finally:
            server.kill()


def own_queue(address):
    """A backend that no other test's workers serve."""
    return f"temporal://{address}?task_queue=test-{uuid.uuid4().hex[:8]}"


async def histories(client, store, run_id):
    """Those of the run's last launch: one more for each time that it continued as new."""
    with store.database.reading() as connection:
        query = "SELECT launch FROM mirrors WHERE run = ?"
        (launch,) = connection.execute(query, store.locate(run_id)[:1]).fetchone()
    name = f"goalgraph/{launch}"
    await client.get_workflow_handle(name).result()
    found, execution = [], None
    while execution != "":
        found.insert(0, await client.get_workflow_handle(name, run_id=execution).fetch_history())
        execution = found[0].events[0].workflow_execution_started_event_attributes.continued_execution_run_id
    return found
