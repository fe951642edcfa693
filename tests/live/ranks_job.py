"""What the tests of several ranks share. The clock sets the pace of a step, so that it is the same on any machine."""

from harness import Run

QUICK = {"STALLWATCH_STUCK_AFTER": 3}

SET_UP = """
import torch.distributed as dist

class Layer(nn.Linear):
    def forward(self, x):
        time.sleep(0.05)
        return super().forward(x)

def make_model():
    model = nn.parallel.DistributedDataParallel(Layer(8, 8))
    return model, torch.optim.SGD(model.parameters(), lr=1e-3), torch.ones(4, 8)
"""

GLOO = (
    SET_UP
    + """
dist.init_process_group("gloo")
rank = dist.get_rank()
model, optimizer, x = make_model()
"""
)

NCCL = """
import torch.distributed as dist
rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl")
"""

NCCL_DDP = (
    NCCL
    + """
width = int(os.environ.get("WIDTH", 64))
model = nn.parallel.DistributedDataParallel(mlp(width).cuda(), device_ids=[rank])
optimizer, x = torch.optim.SGD(model.parameters(), lr=1e-3), torch.ones(32, width, device="cuda")
"""
)


def steps(count: int, *lines: str) -> str:
    """A loop of equally many steps on all ranks, with `lines` after each."""
    body = "".join(f"    {line}\n" for line in lines)
    return f"for step in range({count}):\n    loss = update(model, optimizer, x)\n{body}"


END = "dist.destroy_process_group()\n"


def hang(folder, *parts, ranks=2, env=None, **options) -> Run:
    with Run(folder, *parts, ranks=ranks, env={**QUICK, **(env or {})}, **options) as run:
        run.wait_for("stallwatch: error[")
    return run
