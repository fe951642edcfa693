"""The commands that read a run: report in each form, export and top. The page and diff have files of their own."""

import collections
import fcntl
import json
import os
import pty
import re
import subprocess
import time
from pathlib import Path

import pytest
from harness import BUILD, CLI, PATIENCE_S, REPOSITORY, stallwatch
from made_up import MadeUpRun
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent
from scenario import FOLDER, Scenario
from trace_file import chunk_class

HEALTHY = Scenario(FOLDER / "healthy/one_rank_with_a_loader.py")
STARVED = Scenario(FOLDER / "data-starved/two_ranks.py")


@pytest.fixture
def healthy(tmp_path_factory) -> Path:
    return HEALTHY.replay(HEALTHY.load_recording(), tmp_path_factory.mktemp("healthy")).folder


@pytest.fixture
def starved(tmp_path_factory) -> Path:
    return STARVED.replay(STARVED.load_recording(), tmp_path_factory.mktemp("starved")).folder


def read_report(run, *options) -> dict:
    return json.loads(stallwatch("report", "--json", *options, run).stdout)


def trace_of_the_start(scenario, folder, checkups) -> Path:
    """Returns the trace as it was after so many checkups, of which there are two a second."""
    recording = chunk_class().FromString(scenario.load_recording())
    ends = [index + 1 for index, record in enumerate(recording.records) if record.HasField("checkup")]
    del recording.records[ends[:checkups][-1] :]
    folder.mkdir()
    return scenario.replay(recording.SerializeToString(), folder).folder / "trace.swt"


def titles(text):
    return [line.split(" (")[0] for line in text.split("\n\n", 1)[1].splitlines() if re.match("[A-Z]", line)]


def test_the_report_gives_the_verdict_first_and_then_the_evidence(starved):
    text = stallwatch("report", starved).stdout
    head = r"Verdict: 1 warning\n  40 steps in .*, on 2 ranks\n  run .*\n  step .*\n  time    besides data: .*\n"
    assert re.match(head + r"  memory  .*\n\nwarning\[data-starved\]: ranks 0, 1", text)
    wanted = ["Where the time goes", "Phases", "Step time", "Ranks", "Environment"]
    assert [title for title in titles(text) if title in wanted] == wanted
    assert re.search(r"Where the time goes.*\n.*\n.* data +data +samples.py:6 +time.sleep\(0.2", text)
    assert "\x1b" not in text and r"\x1b[2J" in text


@pytest.mark.parametrize("form", [["--markdown"], ["--html", "-"]])
def test_the_ledger_comes_before_the_other_measurements(starved, form):
    text = stallwatch("report", *form, starved).stdout
    assert text.index("Where the time goes") < min(text.index("<details"), text.index("Phases"))


def test_the_json_has_the_pace_the_split_and_the_ledger(starved):
    rank = read_report(starved)["ranks"][0]
    assert rank["pace"] == "data"
    assert sum(rank["split"].values()) == pytest.approx(1)
    assert sum(rank["accounts_s"].values()) == pytest.approx(sum(rank["phases_s"].values()))
    first = rank["ledger"][0]
    assert (first["account"], first["phase"], first["location"]["line"]) == ("data", "data", 6)
    assert first["share"] == pytest.approx(39 * 0.2 / sum(rank["phases_s"].values()), rel=0.05)


@pytest.mark.parametrize("form", [[], ["--markdown"], ["--json"], ["--html", "-"]])
def test_a_healthy_run_is_told_so_in_each_form(healthy, form):
    assert "nothing is wrong" in stallwatch("report", *form, healthy).stdout


def test_steps_and_rank_narrow_the_report(starved):
    (rank,) = read_report(starved, "--steps", "11:20", "--rank", 1)["ranks"]
    assert (rank["rank"], rank["steps"]) == (1, 10)
    assert 2.0 <= rank["phases_s"]["data"] < read_report(starved)["ranks"][1]["phases_s"]["data"] - 5.9
    assert "steps 31-40 of 40" in stallwatch("report", "--steps", "31:", starved).stdout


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
    done = stallwatch("report", *options, starved, check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_a_trace_is_never_overwritten(healthy):
    trace = healthy / "trace.swt"
    before = trace.read_bytes()
    done = stallwatch("export", "--perfetto", trace, healthy, check=False)
    assert "not overwritten" in done.stderr and trace.read_bytes() == before


def test_fail_on_sets_the_exit_status(healthy, starved):
    def status(run, severity):
        return stallwatch("report", "--fail-on", severity, run, check=False).returncode

    assert [status(starved, "warning"), status(starved, "error"), status(healthy, "warning")] == [1, 0, 0]


def test_markdown_keeps_a_source_line_inside_its_code(starved):
    text = stallwatch("report", "--markdown", starved).stdout
    assert text.startswith("## stallwatch: 1 warning\n")
    assert "````text\nwarning[data-starved]" in text
    outside_code = re.sub(r"(`+).*?\1", "", text, flags=re.S)
    assert set(re.findall(r"</?(\w+)", outside_code)) == {"details", "summary"}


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
    stallwatch("export", "--perfetto", tmp_path / "out.pftrace", starved)
    slices = read_slices(tmp_path / "out.pftrace")
    assert {process for process, _ in slices} == {"rank 0", "rank 1"}
    for rank in read_report(starved)["ranks"]:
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


@pytest.mark.parametrize("rollout_ms", [0, 30])
def test_perfetto_and_top_show_rollout_only_where_there_is_any(tmp_path, rollout_ms):
    run = MadeUpRun()
    for _ in range(10):
        run.step(rollout=rollout_ms, forward=10)
    trace = run.save(tmp_path / "trace.swt")
    stallwatch("export", "--perfetto", tmp_path / "out.pftrace", trace)
    phases = read_slices(tmp_path / "out.pftrace")["rank 0", "phases"]
    rollouts_ns = [end - start for name, start, end in phases if name.startswith("rollout")]
    assert rollouts_ns == ([30_000_000] * 10 if rollout_ms else [])
    columns = r"data +rollout +fwd .*\n.* 0% +75% +25% " if rollout_ms else r"data +fwd .*\n.* 0% +100% "
    assert re.search(columns, stallwatch("top", trace).stdout)


def test_top_has_the_gpus_step_and_says_what_sets_the_pace(tmp_path):
    ahead = Scenario(FOLDER / "long-validation/gpu_still_trains.py")
    screen = stallwatch("top", ahead.replay(ahead.load_recording(), tmp_path).folder).stdout
    assert re.search(r"GPU busy +pace.*\n.* 40(\.\d)? ms .* 40% +60% .* 100% +gpu", screen), screen


def read_terminal(terminal):
    try:
        return os.read(terminal, 1 << 16).decode()
    except OSError:  # the program has ended
        return ""


def test_top_follows_a_trace_until_its_writer_lets_go(tmp_path):
    """The test plays the collector: it holds the trace's lock, and appends what the replay wrote later."""
    trace = trace_of_the_start(STARVED, tmp_path / "early", checkups=-4)
    early, later = trace.read_bytes(), trace_of_the_start(STARVED, tmp_path / "later", checkups=-3).read_bytes()
    assert later.startswith(early)

    def steps_shown():
        return set(re.findall(r"\n +0 +(\d+) +\S+ m?s ", screen))

    with trace.open("ab", buffering=0) as writer:
        fcntl.flock(writer, fcntl.LOCK_EX)
        assert "warning[data-starved]" in stallwatch("top", trace).stdout
        terminal, program_side = pty.openpty()
        top = subprocess.Popen([CLI, "top", trace], stdout=program_side)
        os.close(program_side)
        screen, deadline = "", time.monotonic() + PATIENCE_S
        for count, addition in [(1, b""), (2, later[len(early) :])]:
            writer.write(addition)
            while len(steps_shown()) < count:
                more = read_terminal(terminal)
                assert more and time.monotonic() < deadline, screen
                screen += more
    while more := read_terminal(terminal):
        screen += more
    os.close(terminal)
    frames = screen.split("\x1b[H")
    assert top.wait() == 0 and len(frames) > 2
    assert ": running" in frames[1] and "not running" in frames[-1]


def test_a_long_run_has_a_small_trace_and_a_small_page(tmp_path):
    steps, step_s = 100_000, 0.003
    generator = BUILD / "tools/benchmarks/synthetic_trace"
    subprocess.run([generator, tmp_path / "trace.swt", str(steps), "1", str(step_s * 1000)], check=True)
    assert (tmp_path / "trace.swt").stat().st_size < steps * (200 + 1024 * step_s)
    page = stallwatch("report", "--html", "-", tmp_path).stdout
    assert "100,000 steps" in page and len(page) < 300_000
    assert float(re.search(r"median (\S+) ms", page)[1]) == pytest.approx(3, rel=0.01)


def test_a_real_trace_grows_within_its_allowance(tmp_path):
    def size_and_allowance(trace):
        (rank,) = read_report(trace)["ranks"]
        assert rank["steps"] >= 2, "start-up, whose many stacks are defined once, must be over"
        return trace.stat().st_size, 200 * rank["steps"] + 1024 * sum(rank["phases_s"].values())

    size, allowance = size_and_allowance(trace_of_the_start(HEALTHY, tmp_path / "early", checkups=-5))
    later_size, later_allowance = size_and_allowance(trace_of_the_start(HEALTHY, tmp_path / "later", checkups=-1))
    assert 0 < later_size - size < later_allowance - allowance


@pytest.mark.parametrize("options", [[], ["--reanalyse"]], ids=["stored findings", "detectors run again"])
def test_a_trace_of_version_1_opens_whole(options):
    result = read_report(REPOSITORY / "tests/data/version-1.swt", *options)
    assert [(rank["rank"], rank["steps"], rank["ended"]) for rank in result["ranks"]] == [(0, 40, True), (1, 40, True)]
    assert [(finding["id"], finding["location"]["function"]) for finding in result["findings"]] == [
        ("data-starved", "__getitem__")
    ]
    assert not [spot for spot in result["blind_spots"] if "trace" in spot]


@pytest.mark.parametrize("options", [[], ["--reanalyse"]], ids=["stored findings", "detectors run again"])
def test_a_trace_of_the_first_release_opens_whole(options):
    """Commit 6c0821f wrote this trace of two ranks on the GPU stand-in. The figures are from its own report."""
    result = read_report(REPOSITORY / "tests/data/6c0821f.swt", *options)
    assert [(rank["rank"], rank["steps"], rank["ended"]) for rank in result["ranks"]] == [(0, 60, True), (1, 60, True)]
    late = result["ranks"][0]
    assert (late["calls"]["launches"], late["calls"]["copies"], late["calls"]["collectives"]) == (901, 437, 66)
    assert late["phases_s"]["backward"] == pytest.approx(0.053780615)
    assert late["waits_s"]["other"]["sleep"] == pytest.approx(6.004749545)
    assert [(finding["id"], finding["location"]["line"]) for finding in result["findings"]] == [("straggler", 19)]
    assert not [spot for spot in result["blind_spots"] if "trace" in spot]
