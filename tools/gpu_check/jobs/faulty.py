"""Jobs with one fault each."""

from __future__ import annotations

import ctypes
import os
import subprocess
import sys
import time

import torch
import torch.distributed as dist
from torch import nn

from gpu_check.jobs.common import SlowRows, Trainer, gpu_bound, launch_bound, mlp, print_values, running, tiny


def train(trainer: Trainer) -> None:
    for _ in running():
        trainer.step().item()


def slow_loader() -> None:
    trainer = tiny()
    for _ in zip(running(), torch.utils.data.DataLoader(SlowRows(0.03))):
        trainer.step()


def small_batch() -> None:
    train(launch_bound())


def loop_of_kernels() -> None:
    trainer = tiny()
    for _ in running():
        state = trainer.model(trainer.inputs)
        for _ in range(800):
            state = torch.tanh(state * 0.9)
        trainer.update(state.sum())


def values_one_by_one() -> None:
    trainer, scores = tiny(), torch.ones(1000, device="cuda")
    for _ in running():
        sum(scores[index].item() for index in range(len(scores)))
        trainer.step()


def inspect_gradient(_: torch.Tensor) -> None:
    sum(range(3_000_000))


def hook_in_backward() -> None:
    trainer = tiny()
    next(trainer.model.parameters()).register_hook(inspect_gradient)
    train(trainer)


def pageable_copy() -> None:
    trainer, images = tiny(), torch.ones(64 << 20)
    for _ in running():
        images.cuda()
        trainer.step()


def logging() -> None:
    trainer = tiny()
    for _ in running():
        trainer.step().item()
        time.sleep(0.03)


def empties_cache() -> None:
    trainer = tiny()
    for _ in running():
        scratch = [torch.empty(32 << 20, device="cuda") for _ in range(8)]
        trainer.step()
        del scratch
        torch.cuda.empty_cache()


def tunes_each_shape() -> None:
    torch.backends.cudnn.benchmark = True
    trainer = Trainer(nn.Conv1d(64, 64, 3).cuda(), torch.ones(()))
    for step in running():
        scratch = [torch.empty(32 << 20, device="cuda") for _ in range(16)]
        del scratch
        trainer.inputs = torch.ones(8, 64, 100 + step, device="cuda")
        trainer.step()


def in_float64() -> None:
    print_values(capability=torch.cuda.get_device_capability())
    trainer = mlp(width=2048, layers=2, batch=2048)
    train(Trainer(trainer.model.double(), trainer.inputs.double()))


def left_on_the_cpu() -> None:
    train(mlp(width=512, layers=2, batch=256, device="cpu"))


def loss_becomes_nan() -> None:
    trainer = tiny()
    for step in range(30):
        loss = trainer.loss()
        if step >= 10:
            loss.data.fill_(float("nan"))
        loss.item()
        trainer.update(loss)


def shares_its_gpu() -> None:
    spin = "import torch\nwhile True:\n torch.cuda._sleep(10**8); torch.cuda.synchronize(); print(flush=True)"
    command = [sys.executable, "-c", spin]
    with subprocess.Popen(command, env={**os.environ, "LD_PRELOAD": ""}, stdout=subprocess.PIPE) as tenant:
        assert tenant.stdout is not None
        tenant.stdout.readline()
        trainer = gpu_bound()
        for _ in running(6):
            trainer.step().item()
        tenant.kill()


def on_two_ranks(share_a_gpu: bool) -> None:
    """The second rank is late, unless both ranks take the same GPU."""
    rank = 0 if os.fork() else 1
    os.environ.update(RANK=str(rank), LOCAL_RANK="0" if share_a_gpu else str(rank))
    torch.cuda.set_device(0 if share_a_gpu else rank)
    dist.init_process_group("nccl", init_method=f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    trainer = tiny()
    trainer.model = nn.parallel.DistributedDataParallel(trainer.model)
    for _ in range(80):
        time.sleep(0.05 * rank)
        trainer.step().item()
    dist.destroy_process_group()
    if rank == 0:
        os.wait()


def misbehave(library: str, function: str) -> None:
    launch = getattr(ctypes.CDLL(library), function)
    trainer = tiny()
    trainer.train(10)
    print_values(capability=torch.cuda.get_device_capability())
    arguments = [1, None] if function == "LaunchSpin" else [None]
    error = launch(*arguments)
    if error:
        raise RuntimeError(f"CUDA error {error}")
    trainer.train(10)


def run_out_of_memory() -> None:
    trainer, kept = gpu_bound(), []
    for _ in range(40):
        kept.append(torch.empty(torch.cuda.mem_get_info()[1] // 30, dtype=torch.uint8, device="cuda"))
        trainer.train(1)
