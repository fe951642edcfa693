"""The checks of what stallwatch says of a step's work: its rate, its modules' times, and the gains that it promises."""

from __future__ import annotations

from gpu_check.measuring import TIME_TOLERANCE, require_no_alarm
from gpu_check.runner import Runner, Skipped, require

COUNT_TOLERANCE = 0.02
GAIN_TOLERANCE = 0.25
# The job is nearly all large products, which reach far more than this share of any GPU's peak.
MIN_SHARE_OF_PEAK = 0.2


def rate_and_modules(runner: Runner) -> str:
    watched = runner.run("counted.modules()", gpu="auto")
    truth = runner.run("counted.reference()", gpu=None).values
    work = watched.rank["work"]
    require(work is not None and work["flops"], f"no operations were counted: {watched.report['blind_spots']}")
    wide = next((module for module in watched.rank["modules"] if module["name"] == "wide"), None)
    if wide is None or wide["forward_s"] is None:
        raise Skipped(f"no profile had kernel times: {watched.report['blind_spots']}")

    rate_error = work["flops_per_s"] / (truth["flops"] / watched.values["step_s"]) - 1
    time_errors = [wide[key] / truth[key] - 1 for key in ("forward_s", "backward_s")]
    share = work["flops_per_s"] / work["peak_flops_per_s"] if work["peak_flops_per_s"] else None
    figures = (
        f"{work['flops_per_s'] / 1e12:.0f} TFLOP/s, {rate_error:+.1%} from PyTorch's counter over the job's clock; "
        f"{'the peak is unknown' if share is None else f'{share:.0%} of the peak'}; "
        f"a module's forward is {time_errors[0]:+.1%} from the job's own events, and its backward {time_errors[1]:+.1%}"
    )
    require(abs(rate_error) <= COUNT_TOLERANCE and max(map(abs, time_errors)) <= TIME_TOLERANCE, figures)
    require(share is None or MIN_SHARE_OF_PEAK <= share <= 1, figures)
    require_no_alarm(watched)
    return figures


def promised_gain(runner: Runner, job: str, advice: str) -> str:
    """Holds the gain that a note promises to what its fix gains. A GPU on which the fix gains little gets no note."""
    before, after = (runner.run(f"counted.{job}({fixed=})", gpu="auto") for fixed in (False, True))
    notes = [
        [finding for finding in result.report["findings"] if advice in finding["help"]] for result in (before, after)
    ]
    gained = before.values["step_s"] / after.values["step_s"]
    require(not notes[1], "the fix is still advised once it has been made")
    promised = notes[0][0]["speedup"] if notes[0] else None
    figures = f"promised {f'{promised:.2f}x' if promised else 'nothing'}, gained {gained:.2f}x"
    min_gain_with_note = 1.3 * (1 + GAIN_TOLERANCE)
    require(abs(promised / gained - 1) <= GAIN_TOLERANCE if promised else gained < min_gain_with_note, figures)
    return figures
