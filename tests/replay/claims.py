"""Holds a replay to what its script claims.

The expected text is written by a program, so it would bless a wrong verdict as readily as a right one. The claims
are written with the script, and say what the verdict must be whenever it is recorded.
"""

from __future__ import annotations

from pathlib import Path

from scenario import Replay, Scenario, ServerReplay

GAIN_TOLERANCE = 0.25


def check_claims(scenario: Scenario, replay: Replay | ServerReplay):
    findings = replay.findings
    found = [f"{finding['severity']}[{finding['id']}]" for finding in findings]
    assert found == scenario.expected_findings, replay.text

    # An alert that the report no longer holds was still read by somebody.
    serious = {finding["id"] for finding in findings if finding["severity"] != "note"}
    assert set(replay.alerts) == serious, replay.text

    if scenario.culprit_lines:
        place = findings[0]["location"] or {"file": "", "line": 0}
        assert Path(place["file"]).name == "train.py" and place["line"] in scenario.culprit_lines, replay.text
    for gain in scenario.claims("Gain"):
        assert abs(findings[0]["speedup"] / float(gain) - 1) <= GAIN_TOLERANCE, replay.text
    text = replay.text
    assert [words for words in scenario.claims("Mentions") if words not in text] == [], text
    assert [words for words in scenario.claims("Never mentions") if words in text] == [], text
