"""Real PyTorch trains over the stand-in."""

import pytest
from fake_gpu_job import LIBRARIES, TORCH, Job, duration


def test_torch_trains_under_a_preloaded_wrapper(tmp_path):
    script = """
        import ctypes
        layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Flatten(2), nn.TransformerEncoderLayer(64, 4)
        train(nn.Sequential(*layers).cuda(), torch.randn(4, 3, 10, 10).cuda())
        train(nn.DataParallel(nn.Linear(8, 8).cuda()), torch.randn(4, 8).cuda())
        ones = torch.ones(2048, 2048, device="cuda")
        ones @ ones
        witness = ctypes.CDLL(None)
        report(
            copied=torch.arange(3).pin_memory().cuda(non_blocking=True).clone().to("cuda:1").tolist(),
            filled=torch.full((2,), 2.5, device="cuda").tolist(),
            found=len(ones.nonzero()),
            too_much=error_of(lambda: torch.empty(1 << 40, device="cuda")),
            seen=witness.WitnessLaunches(),
            handles=witness.WitnessHandlesUnlikeStubs() > 0 or torch.version.cuda < "13",
            next=[witness.WitnessFindsNext(name) for name in (b"cudaMalloc", b"ncclAllReduce")],
        )
        torch.cuda.synchronize()
    """
    job = Job(tmp_path, TORCH, script, env={"LD_PRELOAD": str(LIBRARIES / "libfake_gpu_witness.so")})
    assert (job["copied"], job["filled"], job["found"]) == ([0, 1, 2], [2.5, 2.5], 0)
    assert "CUDA out of memory" in job["too_much"]
    assert job["seen"] == len(job.entries("kernel", via="runtime")) > 100
    assert job["handles"] and job["next"] == [1, 0]
    for name in ("fprop", "wgrad", "bn_fw_tr", "bn_bw"):
        assert len(job.entries("kernel", name, via="library")) == 3
    assert job.entries("kernel", "sgemm", via="library", device=1)
    largest = max(map(duration, job.entries("kernel", "sgemm")))
    assert largest == pytest.approx(2 * 2048**3 / 20e12 * 1e9, rel=0.01)


def test_torch_profiles_replays_and_fails(tmp_path):
    script = """
        x = torch.ones(8, 8, device="cuda")
        with torch.profiler.profile() as profile:
            (x @ x).sigmoid().cpu()
        report(profiled={event.key: event.device_time_total for event in profile.key_averages()})

        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            x.tanh()
        for _ in range(3):
            graph.replay()
        torch.cuda.synchronize()

        report(old_gpu=error_of(lambda: x.to("cuda:1").neg()))
        x.cos()
        report(fault=error_of(torch.cuda.synchronize), next=error_of(x.neg))
    """
    job = Job(tmp_path, TORCH, script, kernel_us="sgemm=3000;sigmoid=1000", fault="cos_kernel", capability="8.0,3.5")
    assert job["profiled"]["aten::mm"] == pytest.approx(3000, rel=0.01)
    assert job["profiled"]["aten::sigmoid"] == pytest.approx(1000, rel=0.01)
    assert {"ampere_sgemm_128x64_nn", "cudaLaunchKernel", "Memcpy DtoH (Device -> Pageable)"} <= job["profiled"].keys()
    assert [kernel["via"] for kernel in job.entries("kernel", "tanh")] == ["graph"] * 3
    assert "no kernel image is available" in job["old_gpu"]
    assert "unspecified launch failure" in job["fault"] and "unspecified launch failure" in job["next"]


def test_a_whole_step_replays_as_one_graph(tmp_path):
    script = """
        model, x = nn.Linear(8, 8).cuda(), torch.randn(4, 8).cuda()
        optimizer = torch.optim.AdamW(model.parameters(), capturable=True)

        def step():
            optimizer.zero_grad()
            model(x).tanh().mean().backward()
            optimizer.step()

        with torch.cuda.stream(torch.cuda.Stream()):
            step()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step()
        for _ in range(4):
            graph.replay()
        torch.cuda.synchronize()
    """
    job = Job(tmp_path, TORCH, script)
    assert [kernel["via"] for kernel in job.entries("kernel", "tanh_backward")] == ["runtime"] + ["graph"] * 4
