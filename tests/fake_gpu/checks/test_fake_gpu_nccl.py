"""The stand-in's NCCL joins ranks, moves data, and hangs where the real one does."""

import pytest
from fake_gpu_job import BARE, MILLISECOND, NOT_READY, TORCH, Job, duration

NCCL_CLIENT = """
nccl = CDLL("libnccl.so.2")
nccl.ncclGetLastError.restype = c_char_p
comms = (c_void_p * 2)()

def all_reduce(rank, count):
    data = made(cudart.cudaMalloc, c_size_t(64))
    assert nccl.ncclAllReduce(data, data, c_size_t(count), 7, 0, c_void_p(comms[rank]), streams[rank]) == 0

streams = [cudart.cudaSetDevice(device) or new_stream() for device in range(2)]
"""


def test_nccl_waits_for_the_last_rank_and_moves_data(tmp_path):
    script = """
        rank = int(os.environ["RANK"])
        torch.cuda.set_device(rank)
        distributed.init_process_group("nccl", device_id=torch.device("cuda", rank))
        train(nn.parallel.DistributedDataParallel(nn.Linear(8, 8).cuda()), torch.randn(4, 8).cuda())

        total, gathered, received = torch.tensor([rank + 1.0]).cuda(), torch.zeros(2).cuda(), torch.zeros(1).cuda()
        distributed.all_gather(list(gathered.split(1)), total)
        distributed.all_reduce(total, group=distributed.new_group([0, 1]))
        send = distributed.P2POp(distributed.isend, torch.tensor([10.0 + rank]).cuda(), 1 - rank)
        for work in distributed.batch_isend_irecv([send, distributed.P2POp(distributed.irecv, received, 1 - rank)]):
            work.wait()
        report(rank=rank, total=total.item(), gathered=gathered.tolist(), received=received.item())

        large = torch.empty(10_000_000, dtype=torch.uint8, device="cuda")
        torch.cuda._sleep(1)
        distributed.all_reduce(large)
        torch.cuda.synchronize()
        distributed.destroy_process_group()
    """
    job = Job(tmp_path, TORCH, script, ranks=2, link_gb_s=1, kernel_us_rank1="spin_kernel=1000000")
    assert sorted(job.reports, key=lambda report: report["rank"]) == [
        {"rank": rank, "total": 3, "gathered": [1, 2], "received": 11 - rank} for rank in range(2)
    ]
    early, late = (job.entries("kernel", "AllReduce", bytes=10_000_000, rank=rank)[0] for rank in range(2))
    assert late["start"] >= job.entries("kernel", "spin_kernel", rank=1)[0]["end"]
    assert early["end"] == late["end"]
    assert min(duration(early), duration(late)) == pytest.approx(10 * MILLISECOND, rel=0.01)


def test_nccl_refuses_two_ranks_on_one_gpu(tmp_path):
    script = (
        "report(result=nccl.ncclCommInitAll(comms, 2, (c_int * 2)(1, 1)), why=nccl.ncclGetLastError(None).decode())"
    )
    job = Job(tmp_path, BARE, NCCL_CLIENT, script)
    assert job["result"] == 5
    assert "Duplicate GPU detected : rank 0 and rank 1" in job["why"]


@pytest.mark.parametrize(
    ("counts", "hang", "status"),
    [([4, 4], "", 0), ([4], "", NOT_READY), ([4, 8], "", NOT_READY), ([4, 4], "ncclDevKernel", NOT_READY)],
    ids=["healthy", "missing rank", "mismatch", "dead link"],
)
def test_a_broken_collective_hangs_until_aborted(tmp_path, counts, hang, status):
    script = f"""
        assert nccl.ncclCommInitAll(comms, 2, None) == 0
        for rank, count in enumerate({counts}):
            all_reduce(rank, count)
        time.sleep(0.05)
        report(before=cudart.cudaStreamQuery(streams[0]))
        nccl.ncclCommAbort(c_void_p(comms[0]))
        report(after=cudart.cudaStreamSynchronize(streams[0]))
    """
    assert Job(tmp_path, BARE, NCCL_CLIENT, script, hang=hang).values == {"before": status, "after": 0}


def test_both_kinds_of_fsdp_gather_weights_and_scatter_gradients(tmp_path):
    script = """
        from torch.distributed import fsdp

        rank = int(os.environ["RANK"])
        torch.cuda.set_device(rank)
        distributed.init_process_group("nccl", device_id=torch.device("cuda", rank))
        train(fsdp.FullyShardedDataParallel(nn.Linear(32, 32, bias=False).cuda()), torch.randn(4, 32).cuda())
        train(fsdp.fully_shard(nn.Linear(64, 64, bias=False).cuda()), torch.randn(4, 64).cuda())
        torch.cuda.synchronize()
        distributed.destroy_process_group()
    """
    job = Job(tmp_path, TORCH, script, ranks=2)
    for rank in range(2):
        for width in (32, 64):
            shard = width * width * 4 // 2
            assert len(job.entries("kernel", "ReduceScatter", rank=rank, bytes=shard)) == 3
            assert len(job.entries("kernel", "AllGather", rank=rank, bytes=shard)) >= 3
