"""What a step holds, against PyTorch's own counter and against sums that can be done on paper."""

import json
from pathlib import Path

import pytest
from gpu_job import mode
from harness import Run, python_path, stallwatch, train
from observed_job import ObservedJob
from recorded import SMALL_JOB, Recorded, wait_for_records

MODELS = {"PYTHONPATH": python_path(Path(__file__).parent)}


def profiled(folder, *parts, has=lambda work: True, **options) -> Run:
    """Runs a script until its trace has a profile of which `has` is true."""
    with Run(folder, SMALL_JOB, *parts, **options) as run:
        wait_for_records(run, "work", lambda seen: any(map(has, seen.all("work"))))
        return run.finish()


def module(run: Run, name: str, kind: str = "") -> dict:
    (only,) = [each for each in run.rank["modules"] if each["name"] == name and kind in each["type"]]
    return only


@pytest.mark.parametrize("kind", ["ResNet", "Transformer", "UNet"])
@pytest.mark.parametrize("way", ["autocast and accumulation", "checkpoints", "compiled"])
def test_operations_agree_with_the_flop_counter(tmp_path, kind, way):
    script = f"""
        import work_models
        from torch.utils.checkpoint import checkpoint
        from torch.utils.flop_counter import FlopCounterMode

        way = {way!r}
        recomputing = lambda block, x: checkpoint(block, x, use_reentrant={kind == "UNet"})
        model = work_models.{kind}(recomputing if way == "checkpoints" else work_models.directly)
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        passes = 6 if "accumulation" in way else 1

        def train(model, call):
            for _ in range(passes):
                with torch.autocast("cpu", enabled="autocast" in way):
                    loss = call(model.batch).float().mean()
                loss.backward()
            optimizer.step()
            optimizer.zero_grad()

        with FlopCounterMode(display=False) as counter:
            train(model, model)
        print(counter.get_total_flops(), sum(each.numel() for each in model.parameters()), passes)
        call = torch.compile(model) if way == "compiled" else model
        for _ in wanted("work"):
            train(model, call)
    """
    run = profiled(tmp_path, script, env=MODELS)
    flops, parameters, passes = map(int, run.stdout.split())
    work = run.rank["work"]
    assert work["flops"] == pytest.approx(flops, rel=0.02)
    assert (work["parameters"], work["micro_batches"], work["samples"]) == (parameters, passes, 4 * passes)
    assert work["arithmetic"] == ("bfloat16" if "autocast" in way else "float32")
    assert work["peak_flops_per_s"] is None
    assert run.rank["modules"][0]["type"] == kind
    assert run.rank["modules"][0]["flops"] == pytest.approx(work["flops"])


@pytest.mark.versions
def test_modules_lines_and_inputs(tmp_path):
    script = """
        class Block(nn.Module):
            def __init__(self):
                super().__init__()
                self.mix = nn.Linear(8, 8, bias=False)

            def forward(self, x):
                return self.mix(x)

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.stem = nn.Conv1d(2, 8, 3, stride=2, bias=False).requires_grad_(False)
                self.blocks = nn.ModuleList(Block() for _ in range(5))

            def forward(self, batch, scale):
                x = self.stem(batch["sound"]).transpose(1, 2) * scale
                for block in self.blocks:
                    x = block(x)
                return x

        net, teacher = Net(), nn.Linear(8, 8, bias=False)
        scale = torch.ones(1, dtype=torch.float32, requires_grad=True)
        optimizer = torch.optim.SGD(net.blocks.parameters(), lr=0)
        for _ in wanted("work"):
            output = net({"sound": torch.ones(3, 2, 21)}, scale=scale)
            with torch.no_grad():
                target = teacher(torch.ones(30, 8))
            (output.flatten(0, 1) - target).sum().backward()
            optimizer.step()
        hooks = [each._forward_hooks or each._forward_pre_hooks or each._backward_hooks for each in net.modules()]
        print(any(hooks), torch.__version__)
    """
    run = profiled(tmp_path, script)
    product, stem = 2 * 30 * 8 * 8, 2 * 30 * 8 * 2 * 3
    work = run.rank["work"]
    assert work["flops"] == stem + 5 * 3 * product + product
    assert (work["parameters"], work["trained_parameters"], work["samples"]) == (48 + 320, 320, 3)
    assert work["inputs"] == [
        {"name": "sound", "type": "float32", "shape": [3, 2, 21]},
        {"name": "scale", "type": "float32", "shape": [1]},
    ]
    mix = module(run, "Net.blocks.*.mix")
    assert (mix["flops"], mix["instances"], mix["parameters"]) == (15 * product, 5, 320)
    assert mix["location"]["source"].strip() == "return self.mix(x)"
    assert mix["forward_s"] > 0 and mix["backward_s"] > 0
    assert (module(run, "Net.stem")["flops"], module(run, "Net.stem")["backward_s"]) == (stem, 0)
    flops_by_line = {line["location"]["source"].strip(): line["flops"] for line in run.rank["lines"]}
    assert flops_by_line["return self.mix(x)"] == 15 * product
    assert run.stdout.split() == ["False", run.rank["libraries"]["torch"]]
    assert "  work    float32[3, 2, 21], float32[1], " in run.stderr


def test_passes_that_only_some_steps_have_count_by_their_share(tmp_path):
    script = """
        critic, maker = nn.Linear(16, 16, bias=False), nn.Linear(16, 64, bias=False)
        optimizer = torch.optim.SGD([critic.weight, maker.weight], lr=0)
        for _ in wanted("work"):
            for turn in range(2):
                critic(x).sum().backward()
                if turn == 0:
                    maker(x).sum().backward()
                optimizer.step()
    """
    run = profiled(tmp_path, script, has=lambda work: work.backward_passes == 3)
    profile = next(work for work in Recorded(run).all("work") if work.backward_passes == 3)
    assert sum(call.count for call in profile.calls if call.name == b"aten::mm") == 6


@pytest.mark.versions
def test_a_method_that_calls_the_parts_one_sample_at_a_time_and_differentiates_twice(tmp_path):
    script = """
        class Field(nn.Module):
            def __init__(self):
                super().__init__()
                self.encoder, self.decoder = (nn.Sequential(nn.Linear(16, 16, bias=False)) for _ in range(2))

            def training_step(self, points):
                energy = sum(self.decoder(self.encoder(point[None])).square().sum() for point in points)
                return torch.autograd.grad(energy, points, create_graph=True)[0].square().sum()

        field = Field()
        optimizer = torch.optim.SGD(field.parameters(), lr=0)
        for _ in wanted("work"):
            field.training_step(torch.ones(5, 16, requires_grad=True)).backward()
            optimizer.step()
    """
    run = profiled(tmp_path, script)
    work = run.rank["work"]
    # Each layer has one product in forward and one for the force, and backward has two for each of those.
    assert (work["flops"], work["samples"], work["parameters"]) == (5 * 2 * 6 * 2 * 16 * 16, 5, 512)
    assert {"Field", "encoder", "decoder"} <= {each["name"] for each in run.rank["modules"]}


def test_models_of_one_class_stay_apart_and_a_packed_sequence_has_its_samples(tmp_path):
    script = """
        class Reader(nn.Module):
            def __init__(self, width):
                super().__init__()
                self.layer = nn.GRU(4, width)

            def forward(self, rows):
                return self.layer(nn.utils.rnn.pack_padded_sequence(rows, [11, 9, 2]))[1].sum()

        wide, narrow = Reader(64), Reader(2)
        for _ in wanted("work"):
            (wide(torch.ones(11, 3, 4)) + narrow(torch.ones(11, 3, 4))).backward()
    """
    run = profiled(tmp_path, script)
    models = [each["parameters"] for each in run.rank["modules"] if each["type"] == "Reader"]
    assert (sorted(models), run.rank["work"]["samples"]) == ([3 * 2 * (4 + 2 + 2), 3 * 64 * (4 + 64 + 2)], 3)


def test_a_sharded_model_has_its_inputs_and_all_its_parameters(tmp_path):
    script = """
        from torch.distributed.fsdp import fully_shard

        torch.distributed.init_process_group("gloo")
        fully_shard(model, mesh=torch.distributed.init_device_mesh("cpu", (1,)))
        for _ in wanted("work"):
            step()
        torch.distributed.destroy_process_group()
    """
    work = profiled(tmp_path, script, ranks=1).rank["work"]
    assert (work["samples"], work["parameters"]) == (8, 2 * 16 * 32 + 32 + 16)


def test_inference_and_a_layer_that_has_the_sequence_first(tmp_path):
    script = """
        reader = nn.LSTM(4, 8).eval()
        with torch.no_grad():
            for _ in wanted("work"):
                reader(torch.ones(11, 3, 4))
    """
    work = profiled(tmp_path, script).rank["work"]
    assert (work["samples"], work["flops"]) == (3, 2 * 33 * 4 * 8 * (4 + 8))


def test_evaluating_with_an_optimizer_that_is_never_used(tmp_path):
    script = """
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        with torch.no_grad():
            for _ in wanted("profile"):
                model(x)
    """
    with ObservedJob(tmp_path, SMALL_JOB, script) as run:
        run.await_record("work")
        assert not run.runs.exists(), "the profile came only once the batches counted as steps"
        (tmp_path / "enough of profile").touch()
        run.finish()
    assert (run.rank["work"]["samples"], run.rank["work"]["flops"]) == (8, 2 * 2 * 8 * 16 * 32)


def test_time_in_code_that_cannot_be_counted_makes_the_count_a_bound(tmp_path):
    script = """
        class Extension(torch.autograd.Function):
            forward = staticmethod(lambda _, x: x.clone())
            backward = staticmethod(lambda _, gradient: gradient)

        model = mlp(16).cuda()
        for _ in wanted("work"):
            model.zero_grad()
            Extension.apply(model(x.cuda())).sum().backward()
    """
    run = profiled(tmp_path, script, gpu={}, env=mode("off"))
    assert run.rank["work"]["at_least"] and "; at least 41 kFLOP a step" in run.stderr
    assert module(run, "Sequential")["forward_s"] is None


def test_on_a_gpu_modules_have_the_time_of_their_kernels(tmp_path):
    script = """
        from torch.utils.checkpoint import checkpoint

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.first, self.again = nn.Linear(64, 64, bias=False), nn.Linear(64, 64, bias=False)
                self.last = nn.Sequential(*[nn.Linear(64, 64, bias=False) for _ in range(3)])

            def forward(self, x):
                return self.last(checkpoint(self.again, self.first(x), use_reentrant=True))

        torch.set_float32_matmul_precision("high")
        net, x = Net().cuda(), torch.ones(8, 64, device="cuda")
        for _ in wanted("work"):
            net.zero_grad()
            net(x).sum().backward()
            torch.cuda.synchronize()
    """
    gpu = {"kernel_us": "gemm=5000", "name": "NVIDIA A100-SXM4-40GB"}
    run = profiled(tmp_path, script, gpu=gpu, env=mode("always"), has=lambda work: work.has_kernel_times)
    products = {"first": (1, 1), "again": (1, 3), "last.*": (3, 6)}
    for name, counts in products.items():
        times = [module(run, name)[key] for key in ("forward_s", "backward_s")]
        assert times == pytest.approx([count * 0.005 for count in counts], rel=0.01), name
    assert (run.rank["work"]["arithmetic"], run.rank["work"]["peak_flops_per_s"]) == ("TF32", 156e12)
    assert "of this GPU's dense peak of 156 TFLOP/s" in run.stderr


@pytest.mark.versions
def test_padding_is_measured_in_ids_but_not_in_masks_or_labels(tmp_path):
    script = """
        words = nn.Embedding(100, 4)
        right = torch.zeros(4, 40, dtype=torch.int64)
        for row, length in enumerate([4, 8, 12, 16]):
            right[row, :length] = torch.arange(1, length + 1)
        batches = [right, right.flip(1).int(), right.t(), (right > 0).long(), torch.arange(80).view(2, 40)]
        batches.append(torch.arange(120).view(3, 40) * 7 % 100)
        for _ in wanted("work"):
            right.masked_fill(right == 0, -100).to(torch.int32)
            sum(words(batch).sum() for batch in batches).backward()
    """
    calls = Recorded(profiled(tmp_path, script)).all("work")[0].calls
    ids = [call.arguments[1] for call in calls if call.name == b"aten::embedding"]
    measured = [(each.padding_per_mille, each.longest_row, each.is_sequence_first) for each in ids]
    assert measured == [(750, 16, False), (750, 16, False), (750, 16, True), *2 * [(0, 0, False)], (0, 40, False)]
    assert {call.arguments[0].longest_row for call in calls if call.name == b"aten::to"} == {0}


def test_a_profiler_trace_with_shapes_gets_the_same_figures(tmp_path):
    script = """
        import work_models
        from torch.utils.flop_counter import FlopCounterMode

        model = work_models.UNet()
        optimizer = torch.optim.SGD(model.parameters(), lr=0)

        def train():
            model(model.batch).mean().backward()
            optimizer.step()

        with FlopCounterMode(display=False) as counter:
            train()
        with torch.profiler.profile(record_shapes=True, with_stack=True) as profiler:
            for _ in range(4):
                train()
        profiler.export_chrome_trace("trace.json")
        print(counter.get_total_flops(), sum(counter.get_flop_counts()["UNet.up"].values()))
    """
    run = train(tmp_path, script, env=MODELS, watched=False)
    flops, flops_of_up = map(int, run.stdout.split())
    (rank,) = json.loads(stallwatch("report", "--json", tmp_path / "trace.json").stdout)["ranks"]
    assert (rank["work"]["flops"], rank["work"]["samples"]) == (pytest.approx(flops), 4)
    flops_by_module = {each["name"]: each["flops"] for each in rank["modules"]}
    assert flops_by_module["Sequential.ConvTranspose2d"] == pytest.approx(flops_of_up)
    assert {each["parameters"] for each in rank["modules"]} == {None}
    page = stallwatch("report", "--html", "-", tmp_path / "trace.json").stdout
    assert "<code>ConvTranspose2d</code>" in page and "<title>aten::convolution float32[4, " in page

    # Other tools save whole numbers with a point, or as text.
    for spelling in (float, str):
        trace = json.loads((tmp_path / "trace.json").read_text())
        for arguments in (event.get("args", {}) for event in trace["traceEvents"]):
            if "Input Dims" in arguments:
                arguments["Input Dims"] = json.loads(json.dumps(arguments["Input Dims"]), parse_int=spelling)
        (tmp_path / "saved.json").write_text(json.dumps(trace))
        (saved,) = json.loads(stallwatch("report", "--json", tmp_path / "saved.json").stdout)["ranks"]
        assert saved["work"] == rank["work"]


def test_a_profiler_trace_has_the_samples_of_models_that_take_the_sequence_first(tmp_path):
    script = """
        for batch_first in (False, True):
            attention = nn.TransformerEncoderLayer(8, 2, 8, batch_first=batch_first)
            for model in (attention, nn.GRU(8, 8, batch_first=batch_first)):
                with torch.profiler.profile(record_shapes=True) as profiler:
                    for _ in range(4):
                        model(torch.ones(11, 3, 8))[0].sum().backward()
                profiler.export_chrome_trace(f"{type(model).__name__}-{batch_first}.json")
    """
    train(tmp_path, script, watched=False)
    for kind in ("TransformerEncoderLayer", "GRU"):
        for batch_first, samples in ((False, 3), (True, 11)):
            report = stallwatch("report", "--json", tmp_path / f"{kind}-{batch_first}.json")
            (rank,) = json.loads(report.stdout)["ranks"]
            assert rank["work"]["samples"] == samples, (kind, batch_first)
