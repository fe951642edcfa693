"""Where a notebook's pauses are charged. The text of a report shows only steady steps, so this reads the JSON."""

import json

from scenario import FOLDER, Scenario


def test_the_pause_after_a_cell_that_calls_the_model_is_neither_forward_nor_validation(tmp_path):
    scenario = Scenario(FOLDER / "stuck-step/notebook_between_cells.py")
    (rank,) = json.loads(scenario.replay(scenario.load_recording(), tmp_path).report("--json"))["ranks"]
    phases = rank["phases_s"]
    # The script pauses for 8 s in all, 5 s of them after that cell. Its 61 calls of the model take 3 s.
    assert phases["other"] > 7 and phases["forward"] + phases["eval"] < 5
