"""What the shim records of Gloo's groups and collectives."""

import pytest
from gpu_job import errors
from harness import Run, train
from ranks_job import FORK, REDUCE_STEP, records_of_rank, steps_by_rank, unfinished_calls
from recorded import Recorded, enum_name, total, wait_for_records

uses_job = pytest.mark.xdist_group("gloo")


def waits_in_all_reduce(seen) -> bool:
    open_calls = [call for states in seen.all("group_states") for group in states.groups for call in group.unfinished]
    return any(seen.line(call.stack).startswith("dist.all_reduce") for call in open_calls)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Four steps reduce their gradients once, and then two reduce them three times."""
    script = """
        import torch._dynamo
        rank = fork_ranks(2)
        model, x = nn.parallel.DistributedDataParallel(nn.Linear(8, 8)), torch.ones(4, 8)
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
        for _ in range(4):
            with model.no_sync():
                model(x).sum().backward()
            model(x).sum().backward()
            optimizer.step()
        for _ in range(2):
            for _ in range(3):
                model(x).sum().backward()
            optimizer.step()
        pair = dist.new_group([0, 1])
        dist.broadcast(x, 0, group=pair)
        (dist.send if rank else dist.recv)(x, 1 - rank, group=pair)
        while rank == 1 and not os.path.exists("enough of waiting"):
            time.sleep(0.01)
        dist.all_reduce(x, group=pair)
        dist.barrier(group=pair)
        dist.destroy_process_group()
    """
    with Run(tmp_path_factory.mktemp("gloo"), FORK, script) as run:
        wait_for_records(run, "waiting", waits_in_all_reduce)
        return run.finish()


@uses_job
def test_each_rank_has_its_steps_and_its_place_in_each_group(job):
    assert steps_by_rank(job) == [(0, 6), (1, 6)]
    first, second = (records_of_rank(Recorded(job), rank, "group") for rank in range(2))
    assert [(group.size, group.position, group.is_nccl) for group in first] == [(2, 0, False)] * 2
    assert [group.position for group in second] == [1, 1]
    assert [group.id for group in first] == [group.id for group in second] and first[0].id != first[1].id


@uses_job
@pytest.mark.parametrize("rank, transfer", [(0, "RECEIVE"), (1, "SEND")])
def test_calls_have_their_kind_number_size_and_line(job, rank, transfer):
    recorded = Recorded(job)
    pair = records_of_rank(recorded, rank, "group")[1].id
    calls = [call for call in records_of_rank(recorded, rank, "collective") if call.group == pair and call.sequence]
    calls.sort(key=lambda call: (call.sequence, call.kind))
    assert [(enum_name(call, "kind"), call.sequence, call.bytes, recorded.line(call.stack)) for call in calls] == [
        ("BROADCAST", 1, 128, "dist.broadcast(x, 0, group=pair)"),
        (transfer, 1, 128, "(dist.send if rank else dist.recv)(x, 1 - rank, group=pair)"),
        ("ALL_REDUCE", 2, 128, "dist.all_reduce(x, group=pair)"),
        ("BARRIER", 3, 0, "dist.barrier(group=pair)"),
    ]
    assert calls[1].peer == 1 - rank and all(call.completed and not call.failed for call in calls)


@uses_job
def test_reductions_of_gradients_are_counted_for_each_update(job):
    steps = [step for step in records_of_rank(Recorded(job), 0, "step") if not step.unfinished]
    assert [total(step, "COUNTER_GRADIENT_SYNCS") for step in steps] == [1, 1, 1, 1, 3, 3]
    assert [step.repeated_gradient_syncs for step in steps] == [0, 0, 0, 0, 2, 2]
    assert [total(step, "COUNTER_COLLECTIVE_BYTES") for step in steps[-3:]] == [288, 3 * 288, 3 * 288]
    assert all(total(step, "COUNTER_GLOO_NS") > 0 for step in steps)


@uses_job
def test_the_wait_for_a_late_rank_is_a_wait_for_a_collective(job):
    recorded = Recorded(job)
    waits = records_of_rank(recorded, 0, "wait")
    kinds = {enum_name(wait, "kind") for wait in waits if recorded.line(wait.stack).startswith("dist.all_reduce")}
    assert "WAIT_COLLECTIVE" in kinds


def test_calls_that_cannot_end_are_recorded_while_they_are_open(tmp_path):
    script = """
        rank = fork_ranks(2)
        for _ in range(3):
            step()
        if rank == 0:
            dist.recv(torch.ones(4), 1)
        dist.barrier()
    """

    def open_calls(recorded):
        calls = [call for rank in range(2) for call in unfinished_calls(recorded, rank)]
        found = [(enum_name(call, "kind"), call.sequence, recorded.line(call.stack)) for call in calls]
        return found == [("RECEIVE", 1, "dist.recv(torch.ones(4), 1)"), ("BARRIER", 4, "dist.barrier()")]

    with Run(tmp_path, FORK, REDUCE_STEP, script) as run:
        wait_for_records(run, "open calls", open_calls)


def test_a_call_that_fails_because_its_peer_has_ended(tmp_path):
    script = """
        rank = fork_ranks(2)
        for _ in range(3):
            step()
        if rank == 0:
            dist.barrier()
    """
    run = train(tmp_path, FORK, REDUCE_STEP, script, status=1)
    (call,) = unfinished_calls(Recorded(run), 0)
    assert (enum_name(call, "kind"), call.failed) == ("BARRIER", True)
    assert [(error["id"], error["ranks"]) for error in errors(run)] == [("rank-mismatch", [1])]
