"""What the tests of idle and stuck processes share."""

# Each rest in those tests is twice as long as these allow a hang to be.
ARMED = {"STALLWATCH_STUCK_AFTER": 2, "STALLWATCH_KILL_STUCK": 2}

TRIAL = """
def trial(seconds, then=lambda: None):
    model, x = mlp(16), torch.ones(8, 16)
    for _ in running(seconds):
        model(x).sum().backward()
        time.sleep(0.02)
    then()
    return seconds

def hang():
    time.sleep(1000)  # culprit
"""


def assert_no_error(run):
    assert "error[" not in run.stderr and "ended by stallwatch" not in run.stderr, run.stderr
    assert [finding for finding in run.warnings if finding["severity"] == "error"] == []
