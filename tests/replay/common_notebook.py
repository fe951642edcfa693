"""A client that runs cells in a Jupyter kernel. It does not import PyTorch, so only the kernel is watched."""

import os
import sys
import time

from jupyter_client import KernelManager

PATIENCE_S = 200


def show(message):
    if message["msg_type"] == "stream":
        print(message["content"]["text"], end="", flush=True)


def run_notebook(cells, prefix=()):
    """Prints what the notebook shows. A number among the cells is a pause in which the user thinks."""
    os.environ["IPYTHONDIR"] = os.path.abspath("ipython")
    # The kernel leaves descriptor 2 alone when it finds itself under pytest.
    os.environ.pop("PYTEST_CURRENT_TEST", None)
    manager = KernelManager(transport="ipc", ip="kernel")
    manager.kernel_spec.argv = [*prefix, sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    manager.start_kernel()
    client = manager.client()
    client.start_channels()
    client.wait_for_ready(timeout=PATIENCE_S)
    for cell in cells:
        if isinstance(cell, str):
            reply = client.execute_interactive(cell, timeout=PATIENCE_S, output_hook=show)["content"]
            assert reply["status"] == "ok", reply
        else:
            time.sleep(cell)
    client.stop_channels()
    manager.shutdown_kernel()
