"""The HTML report: its markup, and what Chromium makes of it."""

from __future__ import annotations

import json
import re
import subprocess
from dataclasses import dataclass, field
from html.parser import HTMLParser

import pytest
from harness import PATIENCE_S, stallwatch
from made_up import MadeUpRun, frame
from scenario import FOLDER, Scenario

# The line that data-starved/two_ranks blames holds this.
MARKUP = "</title></code><img src=x onerror=alert(1)><script>alert(2)</script>|```"
MAIN = frame("main", "train()")
ENGINE = frame("_engine_run_backward", file="/env/site-packages/torch/autograd/graph.py")


@dataclass
class Element:
    tag: str
    attributes: dict
    content: list = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(each if isinstance(each, str) else each.text for each in self.content)

    @property
    def children(self) -> list[Element]:
        return [each for each in self.content if isinstance(each, Element)]

    def all(self, tag=None, css_class=None) -> list[Element]:
        found = []
        for child in self.children:
            if tag in (None, child.tag) and css_class in (None, child.attributes.get("class")):
                found.append(child)
            found += child.all(tag, css_class)
        return found


class Parser(HTMLParser):
    """Fails on an element that is closed out of turn, which a browser would repair in a way of its own."""

    def __init__(self):
        super().__init__()
        self.open = [Element("", {})]

    def handle_starttag(self, tag, attributes):
        element = Element(tag, dict(attributes))
        self.open[-1].content.append(element)
        if tag not in ("meta", "input"):
            self.open.append(element)

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        self.open[-1].content.append(data)


def parse(html) -> Element:
    parser = Parser()
    parser.feed(html)
    (document,) = parser.open
    return document


def read_page(run) -> Element:
    return parse(stallwatch("report", "--html", "-", run).stdout)


def html_of_scenario(name, folder) -> str:
    scenario = Scenario(FOLDER / f"{name}.py")
    return scenario.replay(scenario.load_recording(), folder).report("--html", "-")


def page_of_scenario(name, folder) -> Element:
    return parse(html_of_scenario(name, folder))


def open_in_chromium(html, folder) -> Element:
    """Returns the document as it is once the page has loaded."""
    path = folder / "page.html"
    path.write_text(html)
    command = ["chromium", "--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    command += [f"--user-data-dir={folder / 'chromium'}", "--dump-dom", path.as_uri()]
    return parse(subprocess.run(command, capture_output=True, text=True, check=True, timeout=PATIENCE_S).stdout)


def started_run() -> MadeUpRun:
    run = MadeUpRun()
    run.step(forward=1)
    return run


def graphs(page, phase) -> list[Element]:
    (folded,) = (each for each in page.all("details") if each.children[0].text.startswith(phase))
    return folded.all(css_class="flame")


def shares(box, path=(), share=1.0) -> dict:
    """Maps the path of each box, as functions and types of nodes, to its share of the graph's width."""
    found = {}
    for child in box.children[1:]:
        own_path = (*path, child.children[0].text.split()[0])
        own_share = share * float(re.fullmatch(r"width:(.*)%", child.attributes["style"])[1]) / 100
        for each, value in {own_path: own_share, **shares(child, own_path, own_share)}.items():
            found[each] = found.get(each, 0) + value
    return found


def test_the_page_has_its_charts_and_nothing_that_runs_or_loads(tmp_path):
    page = open_in_chromium(html_of_scenario("data-starved/two_ranks", tmp_path), tmp_path)
    count = {name: len(page.all(css_class=name)) for name in ("bar", "heat", "band", "trainer", "flame")}
    assert count["bar"] == 2 * 39 and count["heat"] >= 2 * 39
    assert count["band"] == 2 and count["trainer"] >= 1 and count["flame"] >= 2
    assert MARKUP in page.text
    assert not {"script", "img", "link", "iframe", "form"} & {element.tag for element in page.all()}
    attributes = [pair for element in page.all() for pair in element.attributes.items()]
    assert {value for key, value in attributes if key in ("src", "href")} == {"#finding-0"}
    assert not [key for key, _ in attributes if key.startswith("on")]
    assert ("content", "default-src 'none'; style-src 'unsafe-inline'") in attributes


def test_the_first_section_of_details_is_between_the_findings_and_the_charts(tmp_path):
    page = page_of_scenario("slow-backward/slow_hook", tmp_path)
    details = [part.split("\n")[0] for part in stallwatch("report", tmp_path).stdout.split("\n\n")[2:]]
    headings = ["finding" if each.tag == "h3" else each.text for each in page.all() if each.tag in ("h2", "h3")]
    assert headings == ["finding", details[0], "Steps", "Memory", "Flame graphs", *details[1:]]


def test_each_graph_zooms_on_its_own_and_starts_with_the_whole(tmp_path):
    names = []
    for graph in page_of_scenario("slow-backward/slow_hook", tmp_path).all(css_class="flame"):
        buttons = [label.children[0].attributes for label in graph.all("label")]
        assert len(buttons) == len(graph.all("div")) + 1
        assert {button["type"] for button in buttons} == {"radio"}
        assert [index for index, button in enumerate(buttons) if "checked" in button] == [0]
        (name,) = {button["name"] for button in buttons}
        names.append(name)
    assert len(set(names)) == len(names) > 2


def test_a_click_in_a_browser_zooms_and_a_click_on_the_top_goes_back(tmp_path):
    run = started_run()
    run.sample("forward", 90, MAIN, frame("wide"))
    run.sample("forward", 10, MAIN, frame("narrow"))
    run.step(forward=100)
    html = stallwatch("report", "--html", "-", run.save(tmp_path / "trace.swt")).stdout
    clicks = """<script>
        document.querySelectorAll("details").forEach(each => each.open = true);
        const labels = [...document.querySelectorAll(".flame label")];
        const width = label => label.getBoundingClientRect().width / labels[0].getBoundingClientRect().width;
        const [wide, narrow] = ["wide", "narrow"].map(name => labels.find(each => each.textContent.startsWith(name)));
        const widths = [];
        for (const target of [narrow, labels[0]]) {
            target.click();
            widths.push([width(wide), width(narrow)]);
        }
        document.title = JSON.stringify(widths);
    </script>"""
    # The page forbids scripts, so the one that clicks needs an exception.
    page = open_in_chromium(html.replace("style-src", "script-src 'unsafe-inline'; style-src") + clicks, tmp_path)
    zoomed, whole = json.loads(page.all("title")[0].text)
    assert zoomed == pytest.approx([0, 1], abs=0.01)
    assert whole == pytest.approx([0.9, 0.1], abs=0.01)


def test_a_frame_too_narrow_to_see_is_there_for_a_zoom(tmp_path):
    run = started_run()
    run.sample("forward", 9999, MAIN, frame("wide"))
    run.sample("forward", 1, MAIN, frame("narrow"), frame("callee"))
    run.step(forward=10_000)
    (graph,) = graphs(read_page(run.save(tmp_path / "trace.swt")), "forward")
    assert shares(graph)["main", "narrow", "callee"] == pytest.approx(1e-4)
    assert graph.all("label")[-1].attributes["title"].startswith("0.01%: callee")


def test_a_graph_keeps_its_widest_frames_and_a_bounded_size(tmp_path):
    run = started_run()
    for number in range(6000):
        run.sample("forward", 1 + number, MAIN, frame(f"f{number}", "x" * 1000))
    run.sample("forward", 10_000, *(frame(f"deep{depth}") for depth in range(300)))
    run.step(forward=10_000)
    trace = run.save(tmp_path / "trace.swt")
    page = read_page(trace)
    (graph,) = graphs(page, "forward")
    drawn = shares(graph)
    assert len(graph.all("label")) == 2000 and max(map(len, drawn)) == 100
    assert ("main", "f5999") in drawn and ("main", "f0") not in drawn
    assert "only the 2,000 widest frames are drawn" in page.text
    assert len(stallwatch("report", "--html", "-", trace).stdout) < 1_200_000


def test_backward_is_drawn_by_the_lines_that_made_its_nodes(tmp_path):
    (graph,) = graphs(page_of_scenario("slow-backward/loop_of_slices", tmp_path), "backward")
    assert shares(graph)["<module>", "SelectBackward0"] == pytest.approx(0.89, abs=0.01)
    line, widest_node = graph.all("label")[1:3]
    assert "gates[:, t]" in line.text and widest_node.text.startswith("SelectBackward0 400 nodes")
    assert "run_backward" not in graph.text


def test_a_hook_is_drawn_beside_the_nodes(tmp_path):
    page = page_of_scenario("slow-backward/slow_hook", tmp_path)
    nodes, python = graphs(page, "backward")
    assert "TBackward0" in nodes.text and "time.sleep(0.15)" not in nodes.text
    assert [share for path, share in shares(python).items() if path[-1] == "inspect"] == [pytest.approx(1)]
    assert "Python code that ran inside backward: 97% of its time" in page.text


@pytest.mark.parametrize("has_groups", [True, False])
def test_a_profile_that_lacks_stacks_or_nodes_is_drawn_as_far_as_it_goes(tmp_path, has_groups):
    run = started_run()
    run.sample("backward", 100, MAIN, ENGINE)
    groups = [
        {"name": b"<script>", "stack": run.stack(MAIN), "count": 1, "duration_ns": 50},
        {"name": b"AccumulateGrad", "count": 1, "duration_ns": 25},
    ]
    run.add(node_profile={"groups": groups if has_groups else [], "backward_ns": 100})
    run.step(backward=100)
    (graph,) = graphs(read_page(run.save(tmp_path / "trace.swt")), "backward")
    by_nodes = {("main",): 0.5, ("main", "<script>"): 0.5, ("AccumulateGrad",): 0.25}
    assert shares(graph) == (by_nodes if has_groups else {("main",): 1, ("main", "_engine_run_backward"): 1})


@pytest.mark.parametrize("function", ["backward", "_make_grads"])
def test_the_way_into_an_older_engine_is_not_python_inside_backward(tmp_path, function):
    run = started_run()
    run.sample("backward", 5, MAIN, frame("hook"))
    run.sample("backward", 95, MAIN, frame(function, file="/env/site-packages/torch/autograd/__init__.py"))
    run.add(node_profile={"groups": [{"name": b"MmBackward0", "count": 1, "duration_ns": 50}]})
    run.step(backward=100)
    assert "inside backward: 5% of its time" in read_page(run.save(tmp_path / "trace.swt")).text


@pytest.mark.parametrize(
    ("text", "spans"),
    [
        ("use `unbind` or `split`, then (`stack`).", ["unbind", "split", "stack"]),
        ("`.item()` waits: see `top`.", [".item()", "top"]),
        ("a.py:1 `x = 1  # see `f` here`, 9% b.py:2 `y`", ["x = 1  # see `f` here", "y"]),
        ("a.py:1 `x  # see `f``; then `y`", ["x  # see `f`", "y"]),
        ("a.py:1 `x  # see `cut o...`, 9% b.py:2 `y`", ["x  # see `cut o...", "y"]),
        ("a.py:1 `fence = '```'` and `y`", ["fence = '```'", "y"]),
        (f"a.py:1 `{MARKUP}`", [MARKUP]),
        ("`<b>&amp;` <i>", ["<b>&amp;"]),
        ("a lone ` and an empty `` and it`s", []),
        ("never `closed", []),
    ],
)
def test_code_in_a_finding_is_marked_and_stays_text(tmp_path, text, spans):
    run = started_run()
    quoted = text.encode()
    run.add(finding={"number": 1, "id": "slow-step", "message": quoted, "notes": [quoted], "help": quoted})
    (card,) = read_page(run.save(tmp_path / "trace.swt")).all("article")
    assert {element.tag for element in card.all()} <= {"h3", "p", "b", "code"} and len(card.all("b")) == 2
    assert len(card.children) == 3
    for part in card.children:
        assert [code.text for code in part.all("code")] == spans
        unmarked = (each if isinstance(each, str) else f"`{each.text}`" for each in part.content)
        assert "".join(unmarked).endswith(text)


@pytest.mark.parametrize("rollout_ms", [0, 30])
def test_rollout_is_drawn_only_where_there_is_any(tmp_path, rollout_ms):
    run = started_run()
    if rollout_ms:
        run.sample("rollout", rollout_ms, MAIN, frame("simulate"))
    run.step(rollout=rollout_ms, forward=10)
    page = read_page(run.save(tmp_path / "trace.swt"))
    assert [each.tag for each in page.all(css_class="rollout")] == (["rect", "i"] if rollout_ms else [])
    assert ("simulate" in [each.text.split()[0] for each in page.all("label")]) == (rollout_ms > 0)
    assert ".rollout { --colour:" in page.all("style")[0].text
