"""`stallwatch serve`, with real jobs and a real Prometheus."""

import base64
import contextlib
import json
import shutil
import signal
import socket
import subprocess
import urllib.error
import urllib.parse
import urllib.request

import grpc
import pytest
from harness import MODEL, Run, stallwatch, wait_until
from hosts import TOKEN, Server, make_certificate, make_token, two_machines
from ranks_job import GLOO

UNTIL_TOLD = """
import itertools, threading
for step in itertools.count():
    update(model, optimizer, x)
    if rank == 3:
        time.sleep(0.1)
    if rank == 2 and os.path.exists("../hang"):
        threading.Event().wait()
    if step % 10 == 0 and rank == 0:
        print("step", step, flush=True)
"""


def test_two_hosts_with_skewed_clocks_and_a_server_that_is_killed_and_restarted(tmp_path):
    token = make_token(tmp_path)
    certificate, key = make_certificate(tmp_path, "10.77.0.1")
    options = ["--listen", "10.77.0.1:7461", "--token-file", token, "--tls-cert", certificate, "--tls-key", key]
    env = {"STALLWATCH_SERVER": "10.77.0.1:7461", "STALLWATCH_TOKEN_FILE": token, "STALLWATCH_TLS_CA": certificate}
    env.update(STALLWATCH_DIR=tmp_path / "runs", STALLWATCH_STUCK_AFTER=4, GLOO_SOCKET_IFNAME="link0")
    with two_machines() as enter, contextlib.ExitStack() as stack:

        def start(node):
            skew = ["unshare", "--fork", "--time", f"--monotonic={node * 86400}", f"--boottime={node * 86400}"]
            meet = ["--nnodes=2", f"--node_rank={node}", "--master_addr=10.77.0.1", "--master_port=29500"]
            job = Run(
                tmp_path / str(node), GLOO, UNTIL_TOLD, ranks=2, rendezvous=meet, prefix=enter[node] + skew, env=env
            )
            return stack.enter_context(job)

        with Server(tmp_path / "first", *options, prefix=enter[0]) as server:
            alpha, beta = start(0), start(1)
            beta.wait_for("rank 3 comes late")
            server.wait_for(r"warning\[straggler\]: rank 3, .*\n.*time.sleep\(0.1\)")
        alpha.wait_for("no answer from the server")
        steps_before = alpha.stdout
        wait_until(lambda: alpha.stdout != steps_before, "training to go on")

        with Server(tmp_path / "second", *options, prefix=enter[0]) as server:
            server.wait_for(r"warning\[straggler\]: rank 3, ")
            (tmp_path / "hang").touch()
            beta.wait_for("error[stuck-step]: rank 2, ")
            beta.wait_for("ranks 0, 1, 3 wait in all_reduce")
            assert (alpha.alerts, beta.alerts) == ([], ["straggler", "stuck-step"])
            assert "rank 3 is on beta" in beta.stderr

            def joined():
                return json.loads(stallwatch("report", "--json", tmp_path / "runs").stdout)

            wait_until(lambda: joined()["findings"][0]["id"] == "stuck-step", "the traces to show the hang")
            report = joined()
            assert [rank["host"] for rank in report["ranks"]] == ["alpha", "alpha", "beta", "beta"]
            found = [(each["id"], each["ranks"]) for each in report["findings"] if each["severity"] != "note"]
            assert found == [("stuck-step", [2]), ("straggler", [3])]

            subprocess.run([*enter[1], "ip", "link", "set", "link0", "down"], check=True)
            alpha.wait_for("error[host-silent]: ranks 2, 3, ")
            assert "beta has stopped reporting" in server.log


SLOW_LOOP = """
while not os.path.exists("end"):
    update(model, optimizer, x[:8])
    time.sleep(0.05)  # culprit
"""


@pytest.mark.long
def test_a_frozen_server_holds_back_no_alert(tmp_path):
    with Server(tmp_path / "server", "--listen", 0) as server:
        server.process.send_signal(signal.SIGSTOP)
        with Run(tmp_path / "job", MODEL, SLOW_LOOP, env={"STALLWATCH_SERVER": server.address}) as run:
            run.wait_for("warning[loop-overhead]").wait_for("no answer from the server")
            server.process.send_signal(signal.SIGCONT)
            server.wait_for(r"warning\[loop-overhead\]")
            (run.folder / "end").touch()
            assert run.finish().alerts == ["loop-overhead"]
        server.wait_for(r"steps in .*: 1 warning")


def fetch(url: str) -> bytes:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as answer:
        return answer.read()


def test_prometheus_scrapes_a_running_job(tmp_path):
    program = shutil.which("prometheus")
    if not program:
        pytest.skip("needs Prometheus, which tools/test fetches")
    token = make_token(tmp_path)
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(Server(tmp_path / "server", "--listen", 0, "--metrics", 0, "--token-file", token))
        env = {"STALLWATCH_SERVER": server.address, "STALLWATCH_TOKEN_FILE": token, "STALLWATCH_JOB": 'my "job"\\'}
        stack.enter_context(Run(tmp_path / "job", MODEL, SLOW_LOOP, env=env))
        scrape = {"job_name": "stallwatch", "scrape_interval": "1s", "static_configs": [{"targets": [server.metrics]}]}
        scrape["basic_auth"] = {"username": "any", "password": TOKEN}
        (tmp_path / "settings.yml").write_text(json.dumps({"scrape_configs": [scrape]}))
        with socket.create_server(("127.0.0.1", 0)) as spare:
            address = f"127.0.0.1:{spare.getsockname()[1]}"
        command = [program, "--config.file=settings.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
        prometheus = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL))
        stack.callback(prometheus.kill)

        def query(text):
            with contextlib.suppress(OSError):
                answer = fetch(f"http://{address}/api/v1/query?query={urllib.parse.quote(text)}")
                return json.loads(answer)["data"]["result"]

        def value(text):
            return float(query(text)[0]["value"][1])

        (finding,) = wait_until(lambda: query('stallwatch_open_findings{severity="warning"}'), "a finding")
        assert (finding["metric"]["id"], finding["metric"]["training_job"]) == ("loop-overhead", 'my "job"\\')
        assert value("stallwatch_step_seconds") >= 0.05
        assert value("sum(stallwatch_phase_share)") == pytest.approx(1)
        assert value('stallwatch_phase_share{phase="other"}') > 0.5
        assert value("stallwatch_steps_total") >= 5 and value("stallwatch_seconds_since_progress") < 10
        with pytest.raises(urllib.error.HTTPError, match="401"):
            fetch(f"http://{server.metrics}/metrics")


def connect_to_metrics(server: Server) -> socket.socket:
    host, port = server.metrics.split(":")
    return socket.create_connection((host, int(port)), timeout=30)


def test_idle_and_unfinished_connections_do_not_hold_up_metrics(tmp_path):
    with Server(tmp_path, "--listen", 0, "--metrics", 0) as server, contextlib.ExitStack() as stack:
        # Served in turn, these would take far longer than `fetch` waits.
        for number in range(200):
            connection = stack.enter_context(connect_to_metrics(server))
            if number % 2:
                connection.sendall(b"GET /metrics HTTP/1.1\r\nUnfinished: ")
        assert b"# TYPE stallwatch_steps_total counter" in fetch(f"http://{server.metrics}/metrics")
        server.process.terminate()
        assert server.process.wait() == 0


def test_metrics_answers_only_a_whole_request_with_the_token(tmp_path):
    with Server(tmp_path, "--listen", 0, "--metrics", 0, "--token-file", make_token(tmp_path)) as server:

        def status(start="GET /metrics", credentials=f"any:{TOKEN}", padding=0):
            secret = base64.b64encode(credentials.encode()).decode()
            request = f"{start} HTTP/1.1\r\nPadding: {'x' * padding}\r\nauthorization: Basic {secret}\r\n\r\n"
            with connect_to_metrics(server) as connection, contextlib.suppress(ConnectionError):
                connection.sendall(request.encode())
                if answer := connection.recv(100):
                    return int(answer.split()[1])
            return None

        assert [status(), status("GET /metrics?any=1"), status(padding=10_000)] == [200, 200, 200]
        assert {status(credentials=wrong) for wrong in ("", TOKEN, f"any:{TOKEN[:-1]}", f"any:{TOKEN}x")} == {401}
        assert [status("GET /"), status("POST /metrics")] == [404, 501]
        assert status(padding=100_000) in (400, None)  # the refusal may be lost when the connection is reset
        assert "cannot listen" in stallwatch("serve", "--listen", 0, "--metrics", server.metrics, check=False).stderr


def test_a_server_refuses_a_wrong_token_and_bad_messages(tmp_path):
    with Server(tmp_path, "--listen", 0, "--token-file", make_token(tmp_path)) as server:
        channel = grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)])
        exchange = channel.unary_unary("/stallwatch.pb.Hosts/Exchange")

        def status(message, token=TOKEN):
            try:
                exchange(message, metadata=[("authorization", f"Bearer {token}")] if token else [], timeout=60)
            except grpc.RpcError as error:
                return error.code().name
            return "OK"

        follows_on = b"\x10\x01"
        with channel:
            assert {status(follows_on, token) for token in (None, TOKEN[:-1], TOKEN + "x")} == {"UNAUTHENTICATED"}
            assert status(bytes(1 << 20)) == "RESOURCE_EXHAUSTED"
            assert status(b"\xff" * 100) == "INTERNAL"
            assert status(b"") == "INVALID_ARGUMENT"
            assert status(follows_on) == "OK"
        server.process.terminate()
        assert server.process.wait() == 0


@pytest.mark.parametrize(
    "options, complaint",
    [
        (["--listen", "192.0.2.1:0"], "needs --token-file"),
        (["--listen", "0", "--metrics", "192.0.2.1:0"], "needs --token-file"),
        (["--listen", "nowhere"], "is not HOST:PORT"),
        (["--listen", "0", "--token-file", "absent"], "cannot read absent"),
        (["--listen", "0", "--token-file", "short"], "must hold one word"),
        (["--listen", "0", "--tls-key", "short"], "go together"),
        (["--listen", "0", "--tls-key", "short", "--tls-cert", "short"], "not a PEM file"),
    ],
)
def test_bad_options_are_named(tmp_path, options, complaint):
    make_token(tmp_path, "short")
    done = stallwatch("serve", *options, check=False, cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and complaint in done.stderr


def test_a_port_is_not_shared(tmp_path):
    with Server(tmp_path, "--listen", 0) as server:
        assert server.address.startswith("127.0.0.1:")
        assert "cannot listen" in stallwatch("serve", "--listen", server.address, check=False).stderr
