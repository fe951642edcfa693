"""Jobs of several ranks that work, on Gloo and on the stand-in's NCCL."""

import pytest
from gpu_job import BUSY, finding_ids, mode
from harness import stallwatch, train
from ranks_job import END, GLOO, NCCL, NCCL_DDP, steps


def test_equal_ranks_with_a_checkpoint_and_no_sync_are_healthy(tmp_path):
    script = """
        for step in range(30):
            with model.no_sync():
                model(x).sum().backward()
            model(x).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
            if step == 20:
                for _ in range(15 * (rank == 0)):
                    time.sleep(0.05)
                dist.barrier()
    """
    run = train(tmp_path, GLOO, script, END, ranks=2).assert_healthy()
    assert [(rank["rank"], rank["steps"]) for rank in run.report["ranks"]] == [(0, 30), (1, 30)]
    assert all(rank["calls"]["collectives"] > 30 for rank in run.report["ranks"])
    assert run.stderr.count("on 2 ranks: nothing is wrong") == 1


def test_a_straggler_has_its_own_cause_and_line_and_one_alert(tmp_path):
    run = train(tmp_path, GLOO, steps(30, "if rank == 1:", "    time.sleep(0.1)  # culprit"), END, ranks=3)
    finding = run.assert_first("straggler", "rank 1 comes late", "loop-overhead")
    assert (finding["ranks"], run.alerts, len(run.warnings)) == ([1], ["straggler"], 1)
    assert finding["speedup"] == pytest.approx(3, rel=0.25)
    waits = [rank["communication"]["waiting_for_peers_s"] for rank in run.report["ranks"]]
    assert waits == pytest.approx([0.1, 0, 0.1], abs=0.025)
    assert "for a later one" in stallwatch("report", run.runs).stdout
    assert run.read_report("--reanalyse")["findings"] == run.report["findings"]


@pytest.mark.long
def test_a_straggler_with_no_finding_of_its_own_still_has_its_line(tmp_path):
    script = """
        def longer_input(*_):
            until = time.monotonic() + 0.1 * rank
            while time.monotonic() < until:  # culprit
                pass  # culprit
        model.module.register_forward_hook(longer_input)
    """
    run = train(tmp_path, GLOO, script, steps(30), END, ranks=2)
    assert run.assert_first("straggler", "in forward")["ranks"] == [1]


@pytest.mark.long
def test_a_straggler_that_moves_between_ranks(tmp_path):
    script = "model.module.register_forward_hook(lambda *_: time.sleep(0.25 * (step % 2 == rank)))  # culprit\n"
    run = train(tmp_path, GLOO, script, steps(16), END, ranks=2)
    assert run.assert_first("straggler", "a different rank")["ranks"] == [0, 1]


def test_accumulation_without_no_sync_on_gloo(tmp_path):
    script = """
        model = nn.parallel.DistributedDataParallel(nn.Embedding(1 << 16, 64))
        model.register_comm_hook(None, lambda _, bucket: slow_link(bucket.buffer()))
        def slow_link(gradients):
            works = [dist.all_reduce(gradients.clone(), async_op=True) for _ in range(2)]
            return works[-1].get_future().then(lambda done: done.value()[0])
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
        for step in range(14):
            for _ in range(4):
                model(torch.arange(4)).sum().backward()  # culprit
            optimizer.step()
            optimizer.zero_grad()
    """
    run = train(tmp_path, GLOO, script, END, ranks=2)
    run.assert_first("redundant-allreduce", "4 times for each update", "no_sync")


@pytest.mark.long
@pytest.mark.parametrize("gpu_mode", ["auto", "off"])
def test_a_late_host_under_nccl_is_blamed_and_not_the_rank_that_waits_in_item(tmp_path, gpu_mode):
    loop = steps(45, "loss.item()", "if rank == 0:", "    time.sleep(0.08)  # culprit")
    run = train(tmp_path, NCCL_DDP, loop, END, ranks=2, gpu={}, env=mode(gpu_mode))
    assert run.assert_first("straggler")["ranks"] == [0]
    assert run.alerts == ["straggler"]


def test_a_slow_gpu_is_found_by_its_short_nccl_kernels(tmp_path):
    gpu = {**BUSY, "slowdown_rank1": 2}
    run = train(tmp_path, NCCL_DDP, steps(25, "loss.item()"), END, ranks=2, gpu=gpu)
    finding = run.assert_first("straggler", "the GPU of rank 1 computes for")
    assert finding["ranks"] == [1]
    assert finding["speedup"] == pytest.approx(2, rel=0.25)
    assert len({rank["gpu"]["timed_steps"] for rank in run.report["ranks"]}) == 1


@pytest.mark.long
def test_host_work_that_a_busy_gpu_hides_makes_no_straggler(tmp_path):
    loop = steps(35, "if rank == 0:", "    time.sleep(0.04)", "loss.item()")
    run = train(tmp_path, NCCL_DDP, loop, END, ranks=2, gpu=BUSY).assert_healthy()
    assert finding_ids(run) == []


SLOW_LINK = {"kernel_us": "gemm=4000", "link_gb_s": 0.1}


@pytest.mark.long
def test_a_rank_that_runs_ahead_of_its_gpu_while_another_logs_is_not_late(tmp_path):
    loop = steps(150, "if rank == 0:", "    loss.item()") + "torch.cuda.synchronize()\n"
    train(tmp_path, NCCL_DDP, loop, END, ranks=2, gpu={"kernel_us": "gemm=6000"}).assert_healthy()


def test_a_slow_link_is_comm_bound_with_its_bandwidth(tmp_path):
    no_pipeline = "(dist.send if rank else dist.recv)(x, 1 - rank)\n"
    loop = steps(60, "loss.item()")
    run = train(tmp_path, NCCL_DDP, no_pipeline, loop, END, ranks=2, gpu=SLOW_LINK, env={"WIDTH": 512})
    finding = run.assert_first("comm-bound", "4.0 MiB", "MiB/s", "2 GPUs do the work of")
    assert (finding["ranks"], run.alerts) == ([0, 1], ["comm-bound"])
    for rank in run.report["ranks"]:
        moving_s = rank["communication"]["exposed_s"] + rank["communication"]["hidden_s"]
        assert moving_s == pytest.approx(4.2e6 / 0.1e9, rel=0.1)


@pytest.mark.long
def test_accumulation_without_no_sync_on_nccl_explains_the_slow_link(tmp_path):
    script = """
        for step in range(24):
            for _ in range(3):
                loss = model(x).sum()
                loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            loss.item()
    """
    run = train(tmp_path, NCCL_DDP, script, END, ranks=2, gpu=SLOW_LINK, env={"WIDTH": 512})
    run.assert_first("redundant-allreduce", "3 times")
    assert run.alerts == ["redundant-allreduce"]


FSDP = {
    "wrapped": """
        from torch.distributed.fsdp import FullyShardedDataParallel
        model = FullyShardedDataParallel(mlp(64).cuda())
    """,
    "composable": """
        from torch.distributed.fsdp import fully_shard
        model = mlp(64).cuda()
        for part in (model[0], model[2], model):
            fully_shard(part)
    """,
}


@pytest.mark.long
@pytest.mark.parametrize("kind", FSDP)
def test_a_straggler_under_fsdp(tmp_path, kind):
    rest = 'optimizer, x = torch.optim.SGD(model.parameters(), lr=1e-3), torch.ones(32, 64, device="cuda")\n'
    loop = steps(35, "loss.item()", "if rank == 1:", "    time.sleep(0.1)  # culprit")
    run = train(tmp_path, NCCL, FSDP[kind], rest, loop, END, ranks=2, gpu={})
    assert run.assert_first("straggler")["ranks"] == [1]
    assert [rank["steps"] for rank in run.report["ranks"]] == [35, 35]


@pytest.mark.parametrize(
    "mistake", ["rank = 0", "rank = int(os.environ.update(LOCAL_RANK='0') or 0)"], ids=["torch", "nccl"]
)
def test_two_ranks_on_one_gpu_are_refused(tmp_path, mistake):
    script = NCCL_DDP.replace('rank = int(os.environ["LOCAL_RANK"])', mistake)
    run = train(tmp_path, script, ranks=2, gpu={}, status=1)
    assert run.assert_first("duplicate-gpu", "cuda:0", "set_device")["ranks"] == [0, 1]
    assert run.alerts == ["duplicate-gpu"]
