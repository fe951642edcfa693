"""Describes this Python and its PyTorch for `stallwatch doctor`.

Each fact is a line of JSON, written at once, so that those before a crash or a hang survive.
"""

import json
import os
import platform
import sys
import warnings


def tell(**facts: object) -> None:
    print("\n" + json.dumps(facts), flush=True)


def first_line(problem: object) -> str:
    return (str(problem).strip() or type(problem).__name__).splitlines()[0]


def main() -> None:
    # The first entry is the working folder, which may be anything, even the root.
    folders = [folder for folder in sys.path if os.path.isabs(folder)]
    tell(python=platform.python_version(), executable=sys.executable, folders=folders)
    try:
        import torch
    except Exception as problem:
        return tell(import_error=first_line(problem))
    tell(torch=str(torch.__version__), cuda=torch.version.cuda or "")
    if not torch.version.cuda:
        return
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            torch.zeros(0, device="cuda")
        except Exception as problem:
            # Where PyTorch warns, its warning has the reason.
            return tell(cuda_error=first_line(caught[0].message if caught else problem))
        for index in range(torch.cuda.device_count()):
            gpu = torch.cuda.get_device_properties(index)
            tell(gpu=gpu.name, capability=gpu.major * 10 + gpu.minor, memory=gpu.total_memory)
            try:
                ones = torch.ones(8, 8, device=f"cuda:{index}")
                (ones @ ones).sum().item()
                tell(gpu_error="")
            except Exception as problem:
                tell(gpu_error=first_line(problem))


main()
