"""Jobs of several ranks that hang: the root is named once, and those that wait for it are not blamed."""

import pytest
from harness import Run, train
from ranks_job import END, GLOO, NCCL, NCCL_DDP, QUICK, hang, steps

FOREVER = "import threading\nforever = threading.Event()\n"


def test_the_root_of_a_chain_of_waits_across_two_kinds_of_group(tmp_path):
    script = """
        import torch.distributed as dist
        dist.init_process_group("gloo")
        rank = dist.get_rank()
        tensor_group = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])][rank // 2]
        data_group = [dist.new_group(ranks) for ranks in ([0, 2], [1, 3])][rank % 2]
        model = nn.Linear(8, 8)
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
        for step in range(10):
            if (rank, step) == (3, 5):
                forever.wait()  # culprit
            hidden = model(torch.ones(8))
            dist.all_reduce(hidden.detach(), group=tensor_group)
            hidden.sum().backward()
            dist.all_reduce(model.weight.grad, group=data_group)
            optimizer.step()
    """
    run = hang(tmp_path, FOREVER, script, ranks=4)
    finding = run.assert_first(
        "stuck-step", "rank 2 waits in all_reduce", "ranks 0, 1 wait in all_reduce", "for ranks 2, 3"
    )
    assert (finding["ranks"], run.alerts, len(run.warnings)) == ([3], ["stuck-step"], 1)


@pytest.mark.long
def test_the_stuck_stage_of_a_pipeline(tmp_path):
    script = """
        for step in range(10):
            if rank > 0:
                dist.recv(x, rank - 1)
            if (rank, step) == (0, 5):
                forever.wait()  # culprit
            if rank < 2:
                dist.send(x, rank + 1)
            update(model.module, optimizer, x)
    """
    run = hang(tmp_path, FOREVER, GLOO, script, ranks=3)
    assert run.assert_first("stuck-step", "ranks 1, 2 wait in receive")["ranks"] == [0]


@pytest.mark.long
def test_uneven_data_with_the_default_threshold(tmp_path):
    loop = "for _ in range(11 - rank):\n    update(model, optimizer, x)\ndist.barrier()  # culprit\n"
    run = hang(tmp_path, GLOO, loop, env={"STALLWATCH_STUCK_AFTER": None})
    finding = run.assert_first("rank-mismatch", "rank 1 waits in barrier", "all_reduce", "same number of batches")
    assert (finding["ranks"], run.alerts) == ([1], ["rank-mismatch"])
    assert 10 <= finding["lost_s"] < 13


@pytest.mark.long
def test_a_rank_that_ends_early_is_named_and_not_the_one_that_fails(tmp_path):
    loop = "for _ in range(11 - rank):\n    update(model, optimizer, x)\n"
    run = train(tmp_path, GLOO, loop, ranks=2, status=1, rendezvous=("--standalone", "--monitor_interval=3"))
    assert run.assert_first("rank-mismatch", "rank 1 ended after 10 steps")["ranks"] == [1]


def test_a_busy_rank_gets_a_note_and_is_not_stuck(tmp_path):
    script = """
        until = time.monotonic() + 6 * (rank == 0)
        while time.monotonic() < until:
            sum(range(100_000))
        dist.barrier()
    """
    run = train(tmp_path, GLOO, steps(5), script, steps(5), END, ranks=2, env=QUICK)
    assert [(finding["id"], finding["ranks"]) for finding in run.warnings] == [("slow-step", [0])]
    assert "rank 0 is still busy, not stuck, and rank 1 has waited" in run.stderr


@pytest.mark.long
def test_a_rank_that_a_signal_has_stopped(tmp_path):
    run = hang(tmp_path, GLOO, steps(10, "if (rank, step) == (1, 5):", "    os.kill(os.getpid(), 19)"))
    assert run.assert_first("stuck-step", "rank 1 is stopped", "kill -CONT")["ranks"] == [1]


def test_nccl_calls_of_different_sizes(tmp_path):
    script = "dist.all_reduce(torch.ones(1024 << rank, device='cuda'))\ntorch.cuda.synchronize()\n"
    run = hang(tmp_path, NCCL_DDP, steps(5, "loss.item()"), script, gpu={})
    run.assert_first("rank-mismatch", "all_reduce of 4.0 KiB", "all_reduce of 8.0 KiB")


@pytest.mark.long
def test_a_stuck_rank_under_nccl_and_not_the_one_that_waits_for_its_gpu(tmp_path):
    loop = steps(10, "loss.item()", "if (rank, step) == (1, 5):", "    forever.wait()  # culprit")
    run = hang(tmp_path, FOREVER, NCCL_DDP, loop, gpu={})
    assert run.assert_first("stuck-step", "rank 0 waits in all_reduce", "NCCL group of 2")["ranks"] == [1]


@pytest.mark.long
def test_a_mismatch_while_a_rank_spins_in_launches_that_no_wrapper_sees(tmp_path):
    script = """
        if rank == 0:
            dist.broadcast(x, 0)
            for _ in range(5000):
                x @ x.T
        dist.barrier()
    """
    run = hang(tmp_path, NCCL_DDP, steps(5, "loss.item()"), script, gpu={})
    run.assert_first("rank-mismatch", "broadcast")


@pytest.mark.long
def test_a_send_that_is_queued_behind_another_groups_collective(tmp_path):
    script = """
        data_group = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])][rank // 2]
        model = nn.parallel.DistributedDataParallel(mlp(8).cuda(), device_ids=[rank], process_group=data_group)
        optimizer, x = torch.optim.SGD(model.parameters(), lr=1e-3), torch.ones(4, 8, device="cuda")
        for step in range(10):
            if (rank, step) == (3, 5):
                forever.wait()  # culprit
            if rank < 2:
                dist.send(x, rank + 2)
                dist.recv(x, rank + 2)
            else:
                dist.recv(x, rank - 2)
            update(model, optimizer, x)
            if rank >= 2:
                dist.send(x, rank - 2)
            torch.cuda.synchronize()
    """
    run = hang(tmp_path, FOREVER, NCCL, script, ranks=4, gpu={"count": 4})
    assert (run.assert_first("stuck-step")["ranks"], run.alerts) == ([3], ["stuck-step"])


@pytest.mark.long
def test_a_stuck_rank_and_not_the_one_that_waits_in_a_graphs_replay(tmp_path):
    script = """
        model, x = mlp(8).cuda(), torch.ones(4, 8, device="cuda")
        optimizer, graph = torch.optim.SGD(model.parameters(), lr=1e-3), torch.cuda.CUDAGraph()
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                dist.all_reduce(update(model, optimizer, x).detach())
        torch.cuda.synchronize()
        with torch.cuda.graph(graph):
            loss = update(model, optimizer, x).detach()
            dist.all_reduce(loss)
        for step in range(20):
            graph.replay()
            loss.item()
            if (rank, step) == (1, 10):
                forever.wait()  # culprit
    """
    assert hang(tmp_path, FOREVER, NCCL, script, gpu={}).assert_first("stuck-step")["ranks"] == [1]


@pytest.mark.long
def test_a_collective_that_all_have_reached_is_the_interconnect(tmp_path):
    run = hang(tmp_path, NCCL_DDP, steps(20, "loss.item()"), gpu={"hang": "AllReduce@8"})
    finding = run.assert_first("stuck-step", "all ranks of a group have come to all_reduce", "NCCL_P2P_DISABLE")
    assert (finding["ranks"], run.alerts) == ([0, 1], ["stuck-step"])


def test_a_dead_rank_comes_before_the_wait_for_it(tmp_path):
    loop = steps(10, "loss.item()", "if (rank, step) == (1, 5):", "    os.kill(os.getpid(), 9)")
    slow_launcher = ("--standalone", "--monitor_interval=200")
    with Run(tmp_path, NCCL_DDP, loop, ranks=2, rendezvous=slow_launcher, gpu={}, env=QUICK) as run:
        run.wait_for("rank 1 is dead, and rank 0 has waited")
    assert [(finding["id"], finding["ranks"][-1]) for finding in run.warnings] == [
        ("process-died", 1),
        ("stuck-step", 1),
    ]
