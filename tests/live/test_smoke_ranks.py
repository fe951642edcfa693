"""Live alerts about several ranks, from end to end: on one host, and through a server."""

import contextlib
import json
import subprocess

from harness import Run, stallwatch, wait_until
from hosts import Server, make_certificate, make_token, skewed_clock, two_machines
from ranks_job import FORK, REDUCE_STEP

# Rank 1 is late by a hundred times what a step needs, until it is told to hang.
LATE_THEN_STUCK = """
import threading
while True:
    step()
    print("stepped", flush=True)
    if dist.get_rank() == 1:
        time.sleep(0.5)
        if os.path.exists("hang"):
            threading.Event().wait()
"""


def test_a_late_rank_and_then_a_stuck_one(tmp_path):
    with Run(tmp_path, FORK, REDUCE_STEP, "fork_ranks(2)\n", LATE_THEN_STUCK) as run:
        run.wait_for("warning[straggler]: rank 1, ").wait_for("time.sleep(0.5)")
        (tmp_path / "hang").touch()
        run.wait_for("error[stuck-step]: rank 1, ").wait_for("rank 0 waits in all_reduce")


def test_two_hosts_with_skewed_clocks_and_a_server_that_is_killed_and_restarted(tmp_path):
    token = make_token(tmp_path)
    certificate, key = make_certificate(tmp_path, "10.77.0.1")
    # The ports are fixed, but only within the two machines' own network.
    options = ["--listen", "10.77.0.1:7461", "--token-file", token, "--tls-cert", certificate, "--tls-key", key]
    env = {"STALLWATCH_SERVER": "10.77.0.1:7461", "STALLWATCH_TOKEN_FILE": token, "STALLWATCH_TLS_CA": certificate}
    env.update(MASTER_ADDR="10.77.0.1", MASTER_PORT=29500, WORLD_SIZE=2)
    env.update(STALLWATCH_DIR=tmp_path / "runs", GLOO_SOCKET_IFNAME="link0")
    with two_machines() as enter, contextlib.ExitStack() as stack:

        def start(rank):
            script = REDUCE_STEP, 'dist.init_process_group("gloo")\n', LATE_THEN_STUCK
            prefix = enter[rank] + skewed_clock(days=rank)
            return stack.enter_context(Run(tmp_path / str(rank), *script, prefix=prefix, env={**env, "RANK": rank}))

        with Server(tmp_path / "first", *options, prefix=enter[0]) as server:
            alpha, beta = start(0), start(1)
            beta.wait_for("rank 1 comes late").wait_for("rank 1 is on beta")
            server.wait_for(r"warning\[straggler\]: rank 1, .*\n.*time.sleep\(0.5\)")
        alpha.wait_for("no answer from the server")
        steps_before = alpha.stdout
        wait_until(lambda: alpha.stdout != steps_before, "training to go on")

        with Server(tmp_path / "second", *options, prefix=enter[0]) as server:
            server.wait_for(r"warning\[straggler\]: rank 1, ")
            (beta.folder / "hang").touch()
            server.wait_for(r"error\[stuck-step\]: rank 1, .*\n.*threading.Event")
            beta.wait_for("error[stuck-step]: rank 1, ")
            assert "straggler" not in alpha.alerts and "error[stuck-step]: rank 1, " not in alpha.stderr

            def report_of_the_hang():
                report = json.loads(stallwatch("report", "--json", tmp_path / "runs").stdout)
                found = [(each["id"], each["ranks"]) for each in report["findings"]]
                return ("stuck-step", [1]) in found and ("straggler", [1]) in found and report

            report = wait_until(report_of_the_hang, "the joined traces to show the hang")
            assert [rank["host"] for rank in report["ranks"]] == ["alpha", "beta"]

            subprocess.run([*enter[1], "ip", "link", "set", "link0", "down"], check=True)
            alpha.wait_for("error[host-silent]: rank 1, ")
            server.wait_for("beta has stopped reporting")
