"""The checks of gpu-check, which cover what the GPU stand-in cannot show: how the real driver and CUPTI behave."""

from __future__ import annotations

from functools import partial
from typing import Callable

from gpu_check import counting, holding, measuring, provoking
from gpu_check.runner import Runner

Check = Callable[[Runner], str]
EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}


def pace(call: str, **options: str) -> Check:
    return lambda runner: measuring.pace(runner, call, **options)


def finding(call: str, expected: str, mentions: str = "", **variables: str) -> Check:
    return lambda runner: provoking.finding(runner, call, expected, mentions, **variables)


# What every job rests on and is most in doubt comes first, in case time runs out. The checks that can leave a GPU in
# a bad state come last.
CHECKS: dict[str, Check] = {
    "pace-without-cupti": pace("reads_every(1)", gpu="off"),
    "pace-never-read": pace("never_reads()"),
    "overhead": measuring.overhead,
    "kernel-times": measuring.kernel_times,
    "rate-and-modules": counting.rate_and_modules,
    "gain-of-tf32": partial(counting.promised_gain, job="products", advice="TF32"),
    "gain-of-fused-attention": partial(counting.promised_gain, job="attention", advice="scaled_dot_product"),
    "holders-of-resnet": partial(holding.holders, model="resnet"),
    "holders-of-transformer": partial(holding.holders, model="transformer"),
    "small-batch": finding("small_batch()", "launch-bound"),
    "graphs": measuring.graphs,
    "pace-compiled": measuring.compiled,
    "pace-convolutions": pace("convolutions()"),
    "pace-rarely-read": pace("reads_every(100)", **EXPANDABLE),
    "hand-over": measuring.hand_over,
    "fork-and-exit": measuring.fork_and_exit,
    "doctor": measuring.doctor,
    "slow-loader": finding("slow_loader()", "data-starved"),
    "loop-of-kernels": finding("loop_of_kernels()", "launch-bound", '"warning"'),
    "values-one-by-one": finding("values_one_by_one()", "host-sync"),
    "hook-in-backward": finding("hook_in_backward()", "slow-backward", "inspect_gradient"),
    "pageable-copy": finding("pageable_copy()", "time-sink", "copying"),
    "logging": finding("logging()", "loop-overhead"),
    "empty-cache": finding("empties_cache()", "allocator-thrash", "empty_cache"),
    "expandable-segments": finding("empties_cache()", "allocator-thrash", "empty_cache", **EXPANDABLE),
    "cudnn-benchmark": finding("tunes_each_shape()", "allocator-thrash", "benchmark"),
    "float64": provoking.float64,
    "launch-blocking": finding("small_batch()", "debug-mode", CUDA_LAUNCH_BLOCKING="1"),
    "left-on-the-cpu": finding("left_on_the_cpu()", "cpu-fallback"),
    "nan-loss": finding("loss_becomes_nan()", "nonfinite-loss"),
    "tenant": finding("shares_its_gpu()", "gpu-throttled", "shared"),
    "duplicate-gpu": provoking.duplicate_gpu,
    "straggler": provoking.straggler,
    "wrong-arch": provoking.wrong_arch,
    "out-of-memory": provoking.out_of_memory,
    "many-windows": measuring.many_windows,
    "illegal-address": partial(provoking.fault, function="LaunchIllegalAddress", kernel="IllegalAddressKernel"),
    "trap": partial(provoking.fault, function="LaunchTrap", kernel="TrapKernel"),
    "hung-kernel": provoking.hung_kernel,
}
