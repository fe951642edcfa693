"""No token or password of a real job reaches its alerts, its trace or any report."""

import pytest
from harmless import DEFINITIONS
from harness import Run, stallwatch, train, wait_until
from trace_file import chunks

pytestmark = pytest.mark.xdist_group("secrets")

# Every secret has this in it, and none looks random, so each is masked only by the rule that it stands for.
# No library's source has its first three letters.
MARK = "zyzygy"
TOKEN = "hf_" + MARK + "0123456789"

JOB = f"""
def upload(*arguments, **options):
    os.read(os.open(pipe, os.O_RDWR), 1)

pipe = "pipe-" + sys.argv[2]
os.mkfifo(pipe)
os.environ["LATER_TOKEN"] = "later-{MARK}"
later = os.environ.pop("LATER_TOKEN")

epoch()
while "error[nonfinite-loss]" not in open("stderr").read():
    loss = model(x).sum() / 0
    loss.backward(); settings = dict(password="{MARK}", eos_token="</s>", note="{TOKEN}")
    time.sleep(0.01)
print("trained", flush=True)
upload("{"x" * 186}", "{TOKEN}", "me:{MARK}@db")
parts = [os.environ["DB_URL"][11:-5], os.environ["SIGNING_KEY"], os.environ["OTHER"][5:], later, sys.argv[2]]
raise RuntimeError(" ".join(["refused", *parts, sys.argv[4], "/some/long/path", "x" * 905, os.environ["SIGNING_KEY"]]))
"""
ENVIRONMENT = {
    "DB_URL": f"postgres://me:{MARK}-1@db/runs",
    "SIGNING_KEY": f"/{MARK}/" + "y" * 99,
    "OTHER": f"name={MARK}-2",
    "STALLWATCH_STEPS": f"https://me:{MARK}@example.com",
    "STALLWATCH_ALERTS": "alerts.jsonl",
    "STALLWATCH_ON_ALERT": "cat >>received",
    "STALLWATCH_STUCK_AFTER": 3600,
}
WITH_ARGUMENTS = ["sh", "-c", f'exec "$@" --password {MARK}-3 --model bert-base-uncased', "sh"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secrets")
    with Run(folder, DEFINITIONS, JOB, env=ENVIRONMENT, prefix=WITH_ARGUMENTS) as run:
        run.wait_for("trained")
        run.stacks = wait_until(lambda: "a pipe" in (text := stallwatch("stacks", run.runs).stdout) and text)
        next(folder.glob("pipe-*")).write_text("x")
        return run.finish(status=1)


def test_no_secret_reaches_the_trace(run):
    content = b"".join(chunks(run))
    assert b'password="***"' in content and b"refused" in content and b"/pipe-***" in content
    # The shim's cut and the collector's both fall within a secret, and would leave its first letters.
    assert MARK[:3].encode() not in content.replace(bytes(run.folder), b"")


def test_no_secret_reaches_an_alert_and_the_line_stays_recognisable(run):
    piped = run.folder / "received"
    wait_until(lambda: piped.exists() and "nonfinite-loss" in piped.read_text(), "the alert's command")
    # Python's own traceback is the job's output.
    before, traceback = run.stderr.split("Traceback")
    own = before + traceback[traceback.index("\nstallwatch: ") :]
    for text in (own, (run.folder / "alerts.jsonl").read_text(), piped.read_text()):
        assert 'dict(password="***", eos_token="</s>", note="hf_***")' in text.replace("\\", "") and MARK not in text
    assert "STALLWATCH_STEPS=https://me:***@example.com is not" in own


def test_an_exception_loses_parts_of_the_environment_and_of_argv_but_not_models_or_paths(run):
    assert ": refused me:***@db *** *** *** *** bert-base-uncased /some/long/path xxx" in run.rank["ending"][0]


def test_no_secret_reaches_stacks(run):
    assert "upload (train.py" in run.stacks and MARK[:3] not in run.stacks


@pytest.mark.parametrize(
    "command",
    ["report", "report --json", "report --markdown", "report --html -", "export --perfetto -", "top", "diff runs"],
)
def test_no_secret_reaches_a_report(run, command):
    text = stallwatch(*command.split(), "runs", cwd=run.folder).stdout
    assert text and MARK not in text


def test_a_complaint_of_the_command_does_not_echo_a_secret():
    done = stallwatch("run", "--server", f"https://me:{MARK}@example.com", "--", f"HF_TOKEN={MARK}", check=False)
    assert "--server https://me:***@example.com is not" in done.stderr and "cannot run HF_TOKEN=***" in done.stderr


def test_a_secret_that_was_set_later_stays_out_of_ranges_and_guard_failures(tmp_path):
    script = f"""
        os.environ["API_KEY"] = key = "later-{MARK}"
        choose = torch.compile(lambda x, name: x + (name == "a"), backend="eager")
        choose(x, key), choose(x, "other")
        torch.cuda.nvtx.range_push("fetch " + key)
        epoch()
        torch.cuda.nvtx.range_pop()
    """
    content = b"".join(chunks(train(tmp_path, DEFINITIONS, script, gpu={})))
    assert b"fetch ***" in content and b"== '***'" in content and MARK.encode() not in content
