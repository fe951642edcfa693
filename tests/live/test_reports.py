"""The offline commands, on runs of real training: report in each form, export, diff and top."""

import collections
import json
import os
import pty
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
from harness import BUILD, CLI, PATIENCE_S, REPOSITORY, Run, stallwatch, train, wait_until
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

MARKUP = "</title></code><img src=x onerror=alert(1)><script>alert(2)</script>|```"
SECRET = "hunter2-not-for-reports"
# What a crowded machine could add.
QUIET = {"STALLWATCH_IGNORE": "cpu-contention,slow-step,slowdown,straggler,comm-bound,slow-backward"}

# The clock sets the pace, so that it is the same on any machine.
JOB = f"""
import torch.distributed as dist

def wait_for_batch():
    time.sleep(float(os.environ["BATCH_S"]))  # {MARKUP}\x1b[2J

class Samples(Dataset):
    def __len__(self):
        return int(os.environ.get("STEPS", 60))
    def __getitem__(self, index):
        if "BATCH_S" in os.environ:
            wait_for_batch()
        return torch.ones(8)

class Layer(nn.Linear):
    def forward(self, x):
        until = time.monotonic() + 0.05
        while time.monotonic() < until:
            pass
        return super().forward(x)

model = Layer(8, 8)
if "RANK" in os.environ:
    dist.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
for x in DataLoader(Samples()):
    update(model, optimizer, x)
"""


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    return train(tmp_path_factory.mktemp("healthy"), JOB, env={**QUIET, "API_TOKEN": SECRET})


@pytest.fixture(scope="module")
def starved(tmp_path_factory):
    """Two ranks, whose steps take three times as long as the healthy one's."""
    return train(tmp_path_factory.mktemp("starved"), JOB, ranks=2, env={**QUIET, "BATCH_S": 0.1, "STEPS": 40})


def titles(text):
    return [line.split(" (")[0] for line in text.split("\n\n", 1)[1].splitlines() if re.match("[A-Z]", line)]


def test_the_report_gives_the_verdict_first_and_then_the_evidence(starved):
    text = stallwatch("report", starved.runs).stdout
    assert re.match(r"Verdict: 1 warning\n  40 steps in .*, on 2 ranks\n\nwarning\[data-starved\]: ranks 0, 1", text)
    wanted = ["Phases", "Step time", "Top lines", "Ranks", "Environment"]
    assert [title for title in titles(text) if title in wanted] == wanted
    assert re.search(r"Top lines.*\n.*\n.* data: sleep +train.py:\d+ +time.sleep\(float", text)
    assert "\x1b" not in text and r"\x1b[2J" in text


def test_a_healthy_run_is_told_so_and_keeps_its_secrets(healthy):
    for form in ([], ["--markdown"], ["--json"], ["--html", "-"]):
        text = stallwatch("report", *form, healthy.runs).stdout
        assert "nothing is wrong" in text and SECRET not in text
    assert re.search(r"PyTorch +\d+\.\d+", stallwatch("report", healthy.runs).stdout)


def test_steps_and_rank_narrow_the_report(starved):
    (rank,) = starved.read_report("--steps", "11:20", "--rank", 1)["ranks"]
    assert (rank["rank"], rank["steps"]) == (1, 10)
    assert 1.0 <= rank["phases_s"]["data"] < starved.report["ranks"][1]["phases_s"]["data"] - 2.9
    assert "steps 31-40 of 40" in stallwatch("report", "--steps", "31:", starved.runs).stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--steps", "9:3"], "is not a range of steps"),
        (["--steps", "500:"], "has no step 500; it has 40 steps"),
        (["--rank", "7"], "has no rank 7; it has ranks 0, 1"),
        (["--rank", "all"], "is not a list of ranks"),
        (["--fail-on", "bad"], "is not error, warning or note"),
        (["--json", "--markdown"], "choose one"),
        (["--html", "/nonexistent/page.html"], "cannot write /nonexistent/page.html"),
    ],
)
def test_a_bad_option_is_named(starved, options, message):
    done = stallwatch("report", *options, starved.runs, check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_a_trace_is_never_overwritten(healthy):
    (trace,) = healthy.runs.glob("*/trace.swt")
    before = trace.read_bytes()
    done = stallwatch("export", "--perfetto", trace, healthy.runs, check=False)
    assert "not overwritten" in done.stderr and trace.read_bytes() == before


def test_fail_on_sets_the_exit_status(healthy, starved):
    def status(run, severity):
        return stallwatch("report", "--fail-on", severity, run.runs, check=False).returncode

    assert [status(starved, "warning"), status(starved, "error"), status(healthy, "warning")] == [1, 0, 0]


def test_markdown_keeps_a_source_line_inside_its_code(starved):
    text = stallwatch("report", "--markdown", starved.runs).stdout
    assert text.startswith("## stallwatch: 1 warning\n")
    assert "````text\nwarning[data-starved]" in text
    outside_code = re.sub(r"(`+).*?\1", "", text, flags=re.S)
    assert set(re.findall(r"</?(\w+)", outside_code)) == {"details", "summary"}


class Page(HTMLParser):
    """What Chromium made of a file."""

    def __init__(self, path, folder):
        super().__init__()
        self.elements, self.text = [], ""
        command = ["chromium", "--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
        command += [f"--user-data-dir={folder / 'chromium'}", "--dump-dom", path.as_uri()]
        self.feed(subprocess.run(command, capture_output=True, text=True, check=True, timeout=PATIENCE_S).stdout)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def count(self, css_class):
        return sum(attributes.get("class") == css_class for _, attributes in self.elements)


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_page_has_its_charts_and_nothing_that_runs_or_loads(starved, tmp_path):
    stallwatch("report", "--html", tmp_path / "page.html", starved.runs)
    page = Page(tmp_path / "page.html", tmp_path)
    assert page.count("bar") == 2 * 39
    assert page.count("heat") >= 2 * 39
    assert page.count("band") == 2 and page.count("trainer") >= 1 and page.count("flame") >= 2
    assert MARKUP in page.text
    assert not {"script", "img", "link", "iframe"} & {tag for tag, _ in page.elements}
    links = {value for _, attributes in page.elements for key, value in attributes.items() if key in ("src", "href")}
    assert links == {"#finding-0"}


def read_slices(path):
    """(process, track) -> [(name, start_ns, end_ns)], by Perfetto's rules for tracks, names and nesting."""
    trace = Trace.FromString(path.read_bytes())
    known = Trace.FromString(path.read_bytes())
    known.DiscardUnknownFields()
    assert known.ByteSize() == trace.ByteSize()
    tracks, names, began, ended, slices = {}, {}, {}, {}, collections.defaultdict(list)
    for packet in trace.packet:
        names.update({name.iid: name.name for name in packet.interned_data.event_names})
        if packet.HasField("track_descriptor"):
            tracks[packet.track_descriptor.uuid] = packet.track_descriptor
        if not packet.HasField("track_event"):
            continue
        event = packet.track_event
        track = tracks[event.track_uuid]
        if event.type == TrackEvent.TYPE_SLICE_BEGIN:
            assert track.uuid not in began and packet.timestamp >= ended.get(track.uuid, 0)
            began[track.uuid] = (names[event.name_iid], packet.timestamp)
        elif event.type == TrackEvent.TYPE_SLICE_END:
            ended[track.uuid] = packet.timestamp
            process = tracks[track.parent_uuid].process.process_name
            slices[process, track.name].append((*began.pop(track.uuid), packet.timestamp))
    assert not began
    return slices


def test_the_perfetto_export_agrees_with_the_report(starved, tmp_path):
    stallwatch("export", "--perfetto", tmp_path / "out.pftrace", starved.runs)
    slices = read_slices(tmp_path / "out.pftrace")
    assert {process for process, _ in slices} == {"rank 0", "rank 1"}
    for rank in starved.report["ranks"]:
        tracks = {track: found for (process, track), found in slices.items() if process == f"rank {rank['rank']}"}
        assert sum(name == "step" for name, _, _ in tracks["steps"]) == 40
        data_ns = sum(end - start for name, start, end in tracks["phases"] if name == "data")
        assert data_ns / 1e9 == pytest.approx(rank["phases_s"]["data"])
        assert "sleep" in {name for name, _, _ in tracks["waits"]}
        assert sum(name == "all_reduce" for name, _, _ in tracks["collectives"]) == 40
        assert "warning[data-starved]" in {name for name, _, _ in tracks["findings"]}


def test_the_perfetto_export_has_kernels_and_ranges(tmp_path):
    def event(category, name, start_us, duration_us, **arguments):
        return dict(ph="X", cat=category, name=name, pid=1, tid=1, ts=start_us, dur=duration_us, args=arguments)

    events = [event("user_annotation", "outer", 0, 100), event("user_annotation", "inner", 0, 50)]
    events += [event("kernel", "gemm", 10, 30, stream=7), event("kernel", "nccl", 20, 5, stream=9)]
    (tmp_path / "in.json").write_text(json.dumps(events))
    stallwatch("export", "--perfetto", tmp_path / "out.pftrace", tmp_path / "in.json")
    slices = read_slices(tmp_path / "out.pftrace")
    lengths = {track: {name: end - start for name, start, end in found} for (_, track), found in slices.items()}
    assert lengths["ranges"] == {"outer": 100_000, "inner": 50_000}
    assert (lengths["GPU 0 stream 7"], lengths["GPU 0 stream 9"]) == ({"gemm": 30_000}, {"nccl": 5_000})


def test_diff_says_why_a_second_rank_did_not_help(healthy, starved):
    text = stallwatch("diff", healthy.runs, starved.runs).stdout
    assert re.match(r"Verdict: B's steps are \S+ slower than A's", text)
    assert "From 1 rank to 2" in text and "is longer waits for batches" in text
    assert re.search(r"\n  data .* slower\n", text)
    assert re.search(r"Lines, for each step\n.*\n.*\+.* time.sleep\(float", text)
    assert "only in B: warning[data-starved]" in text
    assert re.search(r"world size +- +2", text)


def test_diff_of_a_run_with_itself_finds_nothing(healthy):
    text = stallwatch("diff", healthy.runs, healthy.runs).stdout
    assert text.startswith("Verdict: no change in step time beyond the noise")
    assert titles(text) == ["Phases"] and "slower" not in text and "faster" not in text


def read_terminal(terminal):
    try:
        return os.read(terminal, 1 << 16).decode()
    except OSError:  # the program has ended
        return ""


def test_top_follows_a_job_until_it_is_killed(tmp_path):
    with Run(tmp_path, JOB, env={**QUIET, "BATCH_S": 0.1, "STEPS": 10**6}) as run:
        run.wait_for("warning[data-starved]")
        wait_until(lambda: "data-starved" in stallwatch("top", run.runs).stdout)
        assert "the job had not ended" in stallwatch("report", run.runs).stdout
        terminal, program_side = pty.openpty()
        with subprocess.Popen([CLI, "top", run.runs], stdout=program_side) as top:
            os.close(program_side)
            screen = ""
            while len(set(re.findall(r"\n +0 +(\d+) +\S+ m?s ", screen))) < 2 and (more := read_terminal(terminal)):
                screen += more
            run.kill()
            while more := read_terminal(terminal):
                screen += more
        os.close(terminal)
    frames = screen.split("\x1b[H")
    assert top.returncode == 0 and len(frames) > 2
    assert ": running" in frames[1] and "not running" in frames[-1]
    assert "data-starved" in [finding["id"] for finding in run.warnings]


def test_a_long_run_has_a_small_trace_and_a_small_page(tmp_path):
    steps, step_s = 100_000, 0.003
    generator = BUILD / "tools/benchmarks/synthetic_trace"
    subprocess.run([generator, tmp_path / "trace.swt", str(steps), "1", str(step_s * 1000)], check=True)
    assert (tmp_path / "trace.swt").stat().st_size < steps * (200 + 1024 * step_s)
    page = stallwatch("report", "--html", "-", tmp_path).stdout
    assert "100,000 steps" in page and len(page) < 300_000
    assert float(re.search(r"median (\S+) ms", page)[1]) == pytest.approx(3, rel=0.01)


def test_a_real_trace_grows_within_its_allowance(tmp_path):
    def size_and_allowance(least_steps):
        (trace,) = run.runs.glob("*/trace.swt")
        copy = shutil.copy(trace, tmp_path / "copy.swt")
        ranks = json.loads(stallwatch("report", "--json", copy, check=False).stdout or "{}").get("ranks")
        if not ranks or ranks[0]["steps"] < least_steps:
            return None
        steps, seconds = ranks[0]["steps"], sum(ranks[0]["phases_s"].values())
        return steps, os.path.getsize(copy), 200 * steps + 1024 * seconds

    # From after start-up, whose many stacks are defined once.
    with Run(tmp_path, JOB, env={"STEPS": 10**6}) as run:
        wait_until(lambda: list(run.runs.glob("*/trace.swt")))
        steps, size, allowance = wait_until(lambda: size_and_allowance(2))
        _, later_size, later_allowance = wait_until(lambda: size_and_allowance(steps + 60))
    assert 0 < later_size - size < later_allowance - allowance


def test_a_trace_of_version_1_opens_whole():
    result = json.loads(stallwatch("report", "--json", REPOSITORY / "tests/data/version-1.swt").stdout)
    assert [(rank["rank"], rank["steps"], rank["ended"]) for rank in result["ranks"]] == [(0, 40, True), (1, 40, True)]
    assert [(finding["id"], finding["location"]["function"]) for finding in result["findings"]] == [
        ("data-starved", "__getitem__")
    ]
    assert not [spot for spot in result["blind_spots"] if "trace" in spot]
