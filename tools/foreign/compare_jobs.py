"""Runs other people's training programs bare and watched, and checks that watching changes nothing and counts right.

TRL's fine-tuning script and the Stable-Baselines3 zoo's training script run as they are published, and only their
arguments are ours. The sweep has a driver of ours, grid_search.py. Each true step count comes from the files that the
bare run saved, so stallwatch has no part in it.
"""

from __future__ import annotations

import argparse
import difflib
import importlib.metadata
import io
import json
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, Tuple

import huggingface_hub
import safetensors.torch
import torch

Weights = Dict[str, torch.Tensor]
Check = Tuple[bool, str]

TIMEOUT_S = 600
# A message of stallwatch's is a line that starts with its name, and the indented lines below that.
OWN_MESSAGE = r"(?m)^stallwatch: .*\n( .*\n)*"


@dataclass
class Outcome:
    folder: Path
    status: int
    seconds: float


def run(command: list[str], folder: Path) -> Outcome:
    """Runs the command in a new folder, and keeps its output there."""
    folder.mkdir()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("STALLWATCH_")}
    environment.update(
        CUDA_VISIBLE_DEVICES="",
        HF_DATASETS_CACHE=str(folder / "datasets"),
        HF_HUB_OFFLINE="1",
        OMP_NUM_THREADS="1",
        PYTHONHASHSEED="0",
        TQDM_DISABLE="1",
    )
    start = time.monotonic()
    # The collector holds stderr open, so reading that to its end also waits for the trace to be complete.
    job = subprocess.Popen(
        command,
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    try:
        stdout, stderr = job.communicate(timeout=TIMEOUT_S)
    except (subprocess.TimeoutExpired, KeyboardInterrupt):
        os.killpg(job.pid, signal.SIGKILL)
        raise
    (folder / "stdout").write_bytes(stdout)
    (folder / "stderr").write_bytes(stderr)
    return Outcome(folder, job.returncode, time.monotonic() - start)


def run_bare(command: list[str], folder: Path) -> Outcome:
    outcome = run(command, folder)
    if outcome.status != 0:
        sys.exit(f"a run that was not watched ended with status {outcome.status}; see {folder / 'stderr'}")
    return outcome


def read_json(path: Path) -> Any:
    return json.loads(path.read_text())


class Job:
    """A program, and how to read what it leaves in its working folder."""

    packages: tuple[str, ...]
    command: list[str]
    # These options are passed to `stallwatch run`, besides those that say where to write.
    options: tuple[str, ...] = ()
    # This pattern matches the program's readings of the clock, which are left out when its output is compared.
    clock_readings: str | None = None

    def weights(self, folder: Path) -> Weights:
        raise NotImplementedError

    def steps(self, folder: Path) -> list[int]:
        """Returns the optimizer updates of each process that trained, by the program's own records."""
        raise NotImplementedError

    def own_checks(self, folder: Path) -> Iterator[Check]:
        """Checks that the run met the situation that the job is here for."""
        return iter(())


class ResumedTrainer(Job):
    """TRL's fine-tuning script, which is a Transformers `Trainer`, resumed in mid-epoch and run into the next."""

    packages = ("trl", "transformers")
    clock_readings = r"'train_(runtime|samples_per_second|steps_per_second)': [^,}]+"

    def __init__(self, folder: Path, cache: Path) -> None:
        model = cache / "distilgpt2"
        files = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
        if not all((model / name).exists() for name in files):
            huggingface_hub.snapshot_download("distilbert/distilgpt2", local_dir=model, allow_patterns=files)
        # Any prose will do, and every Python has this.
        poem = subprocess.check_output([sys.executable, "-m", "this"], text=True)
        (folder / "text").mkdir()
        (folder / "text/train.txt").write_text("".join(f"{line}\n" for line in poem.splitlines() if line))
        script = [sys.executable, "-m", "trl.scripts.sft", "--model_name_or_path", str(model)]
        script += ["--dataset_name", str(folder / "text"), "--output_dir", "model", "--use_cpu", "--bf16", "false"]
        script += ["--per_device_train_batch_size", "2", "--gradient_accumulation_steps", "2", "--logging_steps", "1"]
        run_bare([*script, "--max_steps", "2"], folder / "start")
        self.checkpoint = folder / "start/model/checkpoint-2"
        self.command = [*script, "--num_train_epochs", "2", "--save_only_model"]
        self.command += ["--resume_from_checkpoint", str(self.checkpoint)]

    def weights(self, folder: Path) -> Weights:
        return safetensors.torch.load_file(folder / "model/model.safetensors")

    def steps(self, folder: Path) -> list[int]:
        last = max(read_json(path)["global_step"] for path in folder.glob("model/checkpoint-*/trainer_state.json"))
        return [last - read_json(self.checkpoint / "trainer_state.json")["global_step"]]

    def own_checks(self, folder: Path) -> Iterator[Check]:
        epoch = read_json(self.checkpoint / "trainer_state.json")["epoch"]
        yield epoch % 1 != 0, f"it resumed at epoch {epoch:.2f}, which must not be a whole number"


class Sweep(Job):
    """A search with a short trial and a long one, so that one worker has nothing to do while the other trains."""

    packages = ("scikit-learn", "joblib", "skorch")
    command = [sys.executable, str(Path(__file__).resolve().with_name("grid_search.py"))]
    options = ("--kill-stuck", "10")
    TRIALS = ("long", "short")
    # This is enough to be reported stuck after 10 s, and then to be killed after 10 s more.
    MIN_IDLE_S = 20

    def weights(self, folder: Path) -> Weights:
        return {
            f"{trial}.{name}": tensor
            for trial in self.TRIALS
            for name, tensor in torch.load(folder / trial / "train_end_params.pt").items()
        }

    def steps(self, folder: Path) -> list[int]:
        histories = [read_json(folder / trial / "train_end_history.json") for trial in self.TRIALS]
        return [sum(epoch["train_batch_count"] for epoch in history) for history in histories]

    def own_checks(self, folder: Path) -> Iterator[Check]:
        long, short = ((folder / trial / "train_end_history.json").stat().st_mtime for trial in self.TRIALS)
        idle = long - short
        yield idle >= self.MIN_IDLE_S, f"a worker was idle for {idle:.0f} s, and {self.MIN_IDLE_S} s are needed"


class Agent(Job):
    """The training script of Stable-Baselines3's zoo, with the settings that it ships for the environment."""

    packages = ("rl_zoo3", "stable_baselines3")
    clock_readings = r"(?m)^\|\s+(fps|time_elapsed)\s+\|.*\n"

    def __init__(self, algorithm: str, environment: str, timesteps: int) -> None:
        self.saved = f"logs/{algorithm}/{environment}_1/{environment}.zip"
        self.command = [sys.executable, "-m", "rl_zoo3.train", "--algo", algorithm, "--env", environment, "--seed", "1"]
        self.command += ["--n-timesteps", str(timesteps), "--eval-freq", str(timesteps // 2), "--eval-episodes", "2"]

    def read_saved(self, folder: Path, name: str) -> bytes:
        with zipfile.ZipFile(folder / self.saved) as archive:
            return archive.read(name)

    def weights(self, folder: Path) -> Weights:
        return dict(torch.load(io.BytesIO(self.read_saved(folder, "policy.pth"))))

    def steps(self, folder: Path) -> list[int]:
        agent = json.loads(self.read_saved(folder, "data"))
        # PPO counts passes over a rollout, and updates once for each batch of a pass.
        batches = math.ceil(agent["n_steps"] * agent["n_envs"] / agent["batch_size"]) if "n_epochs" in agent else 1
        return [agent["_n_updates"] * batches]


JOBS: dict[str, Callable[[Path, Path], Job]] = {
    "trainer": ResumedTrainer,
    "sweep": lambda folder, cache: Sweep(),
    "ppo": lambda folder, cache: Agent("ppo", "CartPole-v1", 10_000),
    # SAC has three optimizers to a step.
    "sac": lambda folder, cache: Agent("sac", "Pendulum-v1", 400),
}


def compare_output(stream: str, ignored: str | None, bare: Outcome, watched: Outcome) -> Check:
    texts = [(each.folder / stream).read_text(errors="backslashreplace") for each in (bare, watched)]
    before, after = ((re.sub(ignored, "", text) if ignored else text).splitlines(keepends=True) for text in texts)
    if before == after:
        return True, f"{stream} is the same, in {len(before)} lines"
    difference = list(difflib.unified_diff(before, after, "bare", "watched", n=0))
    return False, f"{stream} differs:\n" + "".join(difference[:20]).rstrip()


def compare_weights(bare: Weights, watched: Weights) -> Check:
    same = sum(name in watched and torch.equal(tensor, watched[name]) for name, tensor in bare.items())
    return 0 < same == len(bare) == len(watched), f"{same} of {len(bare)} tensors of final weights are the same"


def check_findings(kind: str, findings: list[Any]) -> Check:
    for finding in findings:
        if finding["severity"] != "note":
            print(f"       {kind}: {finding['severity']}[{finding['id']}]: {finding['message']}")
    errors = sum(finding["severity"] == "error" for finding in findings)
    return errors == 0, f"{errors} errors in the {kind}"


def compare(job: Job, folder: Path, stallwatch: Path) -> Iterator[Check]:
    bare = run_bare(job.command, folder / "bare")
    runs, alerts = folder / "runs", folder / "alerts.jsonl"
    watcher = [str(stallwatch), "run", "--dir", str(runs), "--alerts", str(alerts), *job.options, "--"]
    watched = run([*watcher, *job.command], folder / "watched")
    print(f"       {bare.seconds:.0f} s bare, {watched.seconds:.0f} s watched")

    yield watched.status == bare.status, f"the exit status is {watched.status} watched and {bare.status} bare"
    yield compare_output("stdout", job.clock_readings, bare, watched)
    yield compare_output("stderr", OWN_MESSAGE, bare, watched)
    # A job that was cut short has left nothing to read, and has failed above.
    if watched.status == 0:
        yield compare_weights(job.weights(bare.folder), job.weights(watched.folder))
        yield from job.own_checks(watched.folder)

    lines = alerts.read_text().splitlines() if alerts.exists() else []
    yield check_findings("alerts", [alert for alert in map(json.loads, lines) if alert["change"] != "ended"])
    reports = [
        json.loads(subprocess.check_output([stallwatch, "report", "--json", trace]))
        for trace in runs.glob("*/trace.swt")
    ]
    yield check_findings("report", [finding for report in reports for finding in report["findings"]])
    counted = sorted(rank["steps"] for report in reports for rank in report["ranks"] if rank["steps"])
    recorded = sorted(job.steps(bare.folder))
    yield counted == recorded, f"the report has {counted} steps, and the bare program recorded {recorded}"


def main() -> int:
    parser = argparse.ArgumentParser(usage="tools/test-foreign-jobs [--build FOLDER] [JOB...]", description=__doc__)
    for option in ("--stallwatch", "--cache", "--results"):
        parser.add_argument(option, type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"{', '.join(JOBS)} (default: all)")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.jobs if name not in JOBS]:
        parser.error(f"there is no job {unknown[0]}; choose from {', '.join(JOBS)}")

    failed = []
    for name in arguments.jobs or JOBS:
        folder = arguments.results.resolve() / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        job = JOBS[name](folder, arguments.cache.resolve())
        print(f"{name}: {', '.join(f'{each} {importlib.metadata.version(each)}' for each in job.packages)}", flush=True)
        passed = True
        for holds, text in compare(job, folder, arguments.stallwatch.resolve()):
            print("ok    " if holds else "FAILED", text, flush=True)
            passed &= holds
        if passed:
            # The Trainer's checkpoints take gigabytes.
            for model in folder.glob("*/model"):
                shutil.rmtree(model)
        else:
            failed.append(str(folder))
    print(f"Failed; see {' and '.join(failed)}" if failed else "Watching changed nothing, and counted every step")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
