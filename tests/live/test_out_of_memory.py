"""A job that runs out of memory gets the line of the holder, and the fix that fits it.

`tools/score memory` also makes each fix, and checks that the job then fits.
"""

import pytest
from gpu_job import errors
from harness import train

LAYERS = """
def layers(count, width=1024):
    return nn.Sequential(*[nn.Sequential(nn.Linear(width, width), nn.Tanh()) for _ in range(count)])

def rows(count, width=1024):
    return torch.ones(count, width, device="cuda")
"""
SMALL_GPU = {"memory_mib": 1000}

# Each has a script, and words that the help must have.
WAYS = {
    "validation from the line that trains": (
        """
        model = layers(4).cuda()
        optimizer, losses = torch.optim.SGD(model.parameters(), lr=0), []
        for mode in [True] * 3 + [False] * 100:
            loss = model.train(mode)(rows(4096)).sum()  # culprit
            if mode:
                loss.backward()
                optimizer.step()
            losses.append(loss)
        """,
        "`torch.no_grad()`",
    ),
    "inference with gradients": (
        """
        model = layers(4).cuda()
        outputs = [model(rows(4096)).mean(1) for _ in range(100)]  # culprit
        """,
        "`torch.no_grad()`",
    ),
    "outputs that are kept without gradients": (
        """
        model = layers(2).cuda()
        with torch.no_grad():
            outputs = [model(rows(4096)) for _ in range(100)]  # culprit
        """,
        "`.detach().cpu()`",
    ),
    "gradients that are kept": (
        """
        model, history = layers(1, 2048).cuda(), []
        for _ in range(100):
            model.zero_grad()
            model(rows(8, 2048)).sum().backward()  # culprit
            history.append(model[0][0].weight.grad)
        """,
        "`.item()`",
    ),
    "a large batch": (
        """
        model = layers(16).cuda()
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        model(rows(32768)).sum().backward()  # culprit
        """,
        "use 1/8 of the batch size (about 38% of the model had run), with gradient accumulation; "
        "or checkpoint `Sequential.*` (100% of the activations) with `torch.utils.checkpoint.checkpoint`",
    ),
    "attention that fails at its first scores": (
        """
        class SelfAttention(nn.Linear):
            def forward(self, x):
                return super().forward(x) @ x.transpose(0, 1)  # culprit
        model = SelfAttention(64, 64).cuda()
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        model(rows(20_000, 64))
        """,
        "`F.scaled_dot_product_attention`",
    ),
    "attention that returns its scores": (
        """
        model = nn.MultiheadAttention(64, 8).cuda()
        optimizer, x = torch.optim.SGD(model.parameters(), lr=0), rows(4096, 64)
        model(x, x, x)  # culprit
        """,
        "`need_weights=False`",
    ),
    "a graph that waits through another model's update": (
        """
        generator, critic = layers(6).cuda(), layers(6).cuda()
        optimizers = [torch.optim.SGD(each.parameters(), lr=0) for each in (generator, critic)]
        fake = generator(rows(24_576))  # culprit
        critic(fake[:8].detach()).sum().backward()
        optimizers[1].step()
        critic(fake)
        """,
        "of the batch size",
    ),
    "the models of earlier folds": (
        """
        folds = []
        for fold in range(20):
            model = layers(8).cuda()  # culprit
            optimizer = torch.optim.Adam(model.parameters())
            for _ in range(5):
                update(model, optimizer, rows(8))
            folds.append((model, optimizer))
        """,
        "the models of earlier trainings",
    ),
    "gradients with a graph": (
        """
        model = layers(2).cuda()
        for _ in range(1000):
            model(rows(1024)).sum().backward(create_graph=True)  # culprit
        """,
        "`create_graph=True`",
    ),
    "pairwise products after training": (
        """
        layers(1).cuda()(rows(8)).sum().backward()
        codes = rows(20_000, 64)
        codes @ codes.T  # culprit
        """,
        "compute it in chunks",
    ),
    "a model that is too large": (
        """
        with torch.device("cuda"):
            model = layers(300)
        """,
        "the model itself is too large",
    ),
    "the optimizer's state": (
        """
        with torch.device("cuda"):
            model = layers(80)
        optimizer = torch.optim.Adam(model.parameters())
        model(rows(8)).sum().backward()
        optimizer.step()  # culprit
        """,
        "the optimizer's state does not fit",
    ),
    "a data set on the GPU": (
        """
        data = torch.ones(230_000, 1024, device="cuda")  # culprit
        model = layers(4).cuda()
        model(data[:4096]).sum().backward()
        """,
        "keep data on the host",
    ),
    "broadcasting": (
        """
        model = nn.Linear(1024, 1).cuda()
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        output = model(rows(100))
        (output.repeat(4000, 1) - rows(400_000, 1)[:, 0]).sum().backward()  # culprit
        """,
        "check the shapes in this line",
    ),
}


def only_error(run, finding_id):
    (error,) = errors(run)
    assert error["id"] == finding_id and finding_id in run.alerts, run.stderr
    assert not run.culprits or [error["location"]["line"]] == run.culprits, run.stderr
    return error


@pytest.mark.parametrize("way", WAYS)
def test_the_fix_fits_the_holder(tmp_path, way):
    script, fix = WAYS[way]
    run = train(tmp_path, LAYERS, script, gpu=SMALL_GPU, status=1)
    assert fix in only_error(run, "cuda-error")["help"], run.stderr


def test_another_tenant_and_a_split_reserve(tmp_path):
    run = train(tmp_path / "a", LAYERS, "layers(8).cuda()(rows(8192))", gpu={**SMALL_GPU, "tenant_mib": 800}, status=1)
    error = only_error(run, "cuda-error")
    assert "another process" in error["help"] and "other processes 800 MiB" in error["notes"][0]

    script = "rows(150_000)\nmodel = layers(1).cuda()\nmodel(rows(8)).sum().backward()\nrows(160_000)"
    run = train(tmp_path / "b", LAYERS, script, gpu=SMALL_GPU, status=1)
    assert "expandable_segments:True" in only_error(run, "cuda-error")["help"]


def test_pytorchs_own_limit_is_named(tmp_path):
    script = "torch.cuda.set_per_process_memory_fraction(0.01)\nlayers(8).cuda()(rows(16384))"
    error = only_error(train(tmp_path, LAYERS, script, gpu={}, status=1), "cuda-error")
    assert "set_per_process_memory_fraction" in " ".join(error["notes"]) and "raise that limit" in error["help"]


def test_a_search_for_the_batch_size_gets_no_alert_even_if_the_job_fails_later(tmp_path):
    script = """
        model = layers(8).cuda()
        for batch in (65536, 32768, 4096):
            try:
                model(rows(batch)).sum().backward()
            except torch.OutOfMemoryError:
                print("smaller")
        raise ValueError("no such checkpoint")
    """
    run = train(tmp_path, LAYERS, script, gpu=SMALL_GPU, status=1)
    assert (run.stdout.count("smaller"), run.rank["memory"]["failure"]["count"]) == (2, 2)
    assert errors(run) == [] and "error[" not in run.stderr


@pytest.mark.versions
def test_the_host_runs_out_in_a_job_that_never_trains(tmp_path):
    script = """
        import resource
        model = mlp(256)
        used = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (used + (600 << 20),) * 2)
        with torch.no_grad():
            outputs = [model(torch.ones(1, 256)).repeat(40_000, 1) for _ in range(100)]  # culprit
    """
    error = only_error(train(tmp_path, script, status=1), "process-died")
    assert "of kept tensors in 1" in " ".join(error["notes"]) and "`.item()`" in error["help"]
