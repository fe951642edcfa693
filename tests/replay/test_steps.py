"""Holds the split of each loop in steps/ to the sleeps that its phases are known to have."""

import json

import pytest
from scenario import FOLDER, Scenario

# The sleeps in common_phases.py.
BATCH_S, FORWARD_S, BACKWARD_S, UPDATE_S = 0.01, 0.04, 0.06, 0.03


def sleeps(batches=0, forwards=0, backwards=0, updates=0, recomputations=0, validation_batches=0):
    return {
        "data": batches * BATCH_S,
        "forward": forwards * FORWARD_S,
        "backward": backwards * BACKWARD_S + recomputations * FORWARD_S,
        "optimizer": updates * UPDATE_S,
        "eval": validation_batches * (BATCH_S + FORWARD_S),
    }


LOOPS = {
    "plain": sleeps(batches=10, forwards=10, backwards=10, updates=10),
    "accumulation": sleeps(batches=12, forwards=12, backwards=12, updates=4),
    "closure": sleeps(forwards=10, backwards=10, updates=10),
    "gan": sleeps(batches=6, forwards=24, backwards=18, updates=12),
    "no_optimizer": sleeps(forwards=10, backwards=10),
    "scaler_that_skips": sleeps(forwards=10, backwards=10, updates=6),
    "validation": sleeps(batches=8, forwards=8, backwards=8, updates=8, validation_batches=6),
    "thread": sleeps(forwards=6, backwards=6, updates=6),
    "checkpointing": sleeps(forwards=20, backwards=20, updates=20, recomputations=20),
    "reentrant_checkpointing": sleeps(forwards=20, backwards=20, updates=20, recomputations=20),
    "lightning": sleeps(batches=20, forwards=20, backwards=20, updates=10),
}


def replayed_rank(name, folder) -> dict:
    scenario = Scenario(FOLDER / f"{name}.py")
    (rank,) = json.loads(scenario.replay(scenario.load_recording(), folder).report("--json"))["ranks"]
    return rank


@pytest.mark.parametrize("name", LOOPS)
def test_each_phase_has_its_own_sleeps_and_no_room_for_those_of_another(tmp_path, name):
    phases_s = replayed_rank(f"steps/{name}", tmp_path)["phases_s"]
    for phase, slept_s in LOOPS[name].items():
        assert slept_s <= phases_s[phase] <= 1.1 * slept_s + 0.05, phase


@pytest.mark.parametrize("name", ["checkpointing", "reentrant_checkpointing"])
def test_recomputation_is_shown_apart(tmp_path, name):
    assert replayed_rank(f"steps/{name}", tmp_path)["recompute_s"] == pytest.approx(20 * FORWARD_S, rel=0.25)


@pytest.mark.parametrize(
    ("name", "phase"),
    [
        ("healthy/compiled_model_and_optimizer", "compile"),
        ("healthy/transformers_trainer", "eval"),
        ("steps/validation_that_goes_backward", "eval"),
    ],
)
def test_a_phase_outside_the_steps_is_found(tmp_path, name, phase):
    phases_s = replayed_rank(name, tmp_path)["phases_s"]
    assert min(phases_s[each] for each in (phase, "forward", "backward", "optimizer")) > 0
