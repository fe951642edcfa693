"""How each kind of report shows who holds the memory."""

import json
import re

import pytest
from harness import stallwatch
from made_up import MadeUpRun, frame
from test_page import MARKUP, read_page

MIB = 1 << 20
# These are in the order of their numbers in proto/memory.proto.
ORIGINS = ["set_up", "between", "trained_weight", "fixed_weight", "loader", "with_grad"]


def make_run(path, activations_mib: int, module="blocks.*.mlp"):
    """Its weights take 100 MiB of a GPU of 1 GiB, and one line keeps 10 MiB more in each step."""
    run = MadeUpRun()
    run.add(gpu_device={"memory_mib": 1024})

    def holder(origin, source, mib, earlier_mib=0, **more):
        sizes = {"bytes": mib * MIB, "earlier_bytes": earlier_mib * MIB, "blocks": 2}
        return {
            "origin": ORIGINS.index(origin),
            "stack": run.stack(frame("main", source, len(source))),
            **sizes,
            **more,
        }

    for step in range(1, 11):
        holders = [
            holder("with_grad", "loss = model(x)", activations_mib, module=module.encode(), module_type=b"Mlp"),
            holder("trained_weight", "model.cuda()", 100, 100),
            holder("between", "kept.append(x.cuda())", 10 * step, 10 * step),
        ]
        run.add(memory={"device": 0, "holders": holders, "reserved_bytes": 900 * MIB, "merged_holders": 3})
        run.sample("forward", 10, frame("main", "loss = model(x)"))
        run.step(forward=10)
    points = [{"earlier_kib": [0, 0, 100 << 10], "fresh_kib": [0] * 5 + [mib << 10]} for mib in (0, activations_mib, 0)]
    run.add(memory_curve={"device": 0, "points": points})
    return run.save(path)


def test_text_markdown_and_json_have_the_holders(tmp_path):
    trace = make_run(tmp_path / "trace.swt", 400)
    text = stallwatch("report", trace).stdout
    assert (
        "  memory  600 MiB of 1.0 GiB in tensors at the peak: activations 400 MiB, weights 100 MiB, "
        "kept tensors 100 MiB; beside them, unused reserve 300 MiB\n"
    ) in text
    assert re.search(r"400 MiB +44% +activations +2 +train.py:15 +loss = model\(x\)", text)
    assert re.search(r"400 MiB +100% +blocks.\*.mlp\n", text) and "3 small holders had no room for a line" in text
    assert re.search(
        r"\| 100 MiB \| 11% \| kept tensors \|.*train.py:21", stallwatch("report", "--markdown", trace).stdout
    )

    memory = json.loads(stallwatch("report", "--json", trace).stdout)["ranks"][0]["memory"]
    assert (memory["device"], memory["peak_bytes"], memory["limit_bytes"]) == ("cuda:0", 600 * MIB, 1024 * MIB)
    assert [(each["kind"], each["bytes"] // MIB) for each in memory["holders"]] == [
        ("activations", 400),
        ("reserve", 300),
        ("weights", 100),
        ("kept", 100),
    ]
    of_first_steps = json.loads(stallwatch("report", "--json", "--steps", "1:5", trace).stdout)["ranks"][0]["memory"]
    assert of_first_steps["peak_bytes"] == 550 * MIB


def test_a_damaged_table_is_cut_to_its_limits(tmp_path):
    run = MadeUpRun()
    run.step(forward=10)
    run.add(memory={"holders": [{"origin": 5, "module": b"a." * 100, "bytes": MIB}] * 5000})
    run.add(memory_curve={"points": [{"fresh_kib": [1] * 50}] * 5000})
    trace = run.save(tmp_path / "trace.swt")
    assert json.loads(stallwatch("report", "--json", trace).stdout)["ranks"][0]["memory"]["tensor_bytes"] == 256 * MIB
    assert len(read_page(trace).all("rect", "held-weights")) == 256


def test_diff_has_the_holders_that_changed(tmp_path):
    a, b = make_run(tmp_path / "a.swt", 400), make_run(tmp_path / "b.swt", 150)
    rows = stallwatch("diff", a, b).stdout.split("Memory at the peak\n")[1].splitlines()[1:]
    assert [re.split(r"  +", row.strip())[:4] for row in rows] == [
        ["600 MiB", "350 MiB", "-250 MiB", "all tensors on the GPU"],
        ["400 MiB", "150 MiB", "-250 MiB", "activations"],
        ["300 MiB", "550 MiB", "+250 MiB", "unused reserve"],
    ]
    memory = json.loads(stallwatch("diff", "--json", a, b).stdout)["memory"]
    assert (memory["b_bytes"], memory["holders"][0]["source"]) == (350 * MIB, "loss = model(x)")


def test_the_page_stacks_the_kinds_through_a_step_and_over_the_run(tmp_path):
    page = read_page(make_run(tmp_path / "trace.swt", 400, module=MARKUP))
    charts = {each.attributes["aria-label"]: each for each in page.all("svg")}

    def heights(chart, kind):
        return [float(each.attributes["height"]) for each in charts[chart].all("rect", f"held-{kind}")]

    (weights,) = set(heights("Tensors through one step", "weights"))
    assert heights("Tensors through one step", "activations") == [pytest.approx(4 * weights, rel=0.01)]
    kept = heights("Tensors by step", "kept")
    assert kept == pytest.approx([kept[0] * step for step in range(1, 11)], rel=0.01)
    assert MARKUP in page.text and not page.all("script") and not page.all("img")
