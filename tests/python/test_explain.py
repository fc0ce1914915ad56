import shutil

import pytest
import torch
import torch.nn.functional as F

import torch_gk


def mlp(x, weight):
    hidden = torch.addbmm(weight[0], x[None], weight[None])
    return F.silu(hidden).sin() * 2


def test_kernels_and_fallbacks():
    report = torch_gk.explain(mlp, torch.randn(8, 16), torch.randn(16, 32))

    [kernel] = report.kernels
    assert kernel.ops == ["aten.silu.default", "aten.sin.default", "aten.mul.Tensor"]
    [line] = kernel.lines
    assert "test_explain.py" in line and "F.silu(hidden).sin() * 2" in line
    assert kernel.bytes_moved == 2 * 8 * 32 * 4
    assert kernel.schedule and kernel.source
    [fallback] = report.fallbacks
    assert fallback.op == "aten.addbmm.default"
    assert fallback.reason


def test_the_table_counts_repeated_kernels():
    def layers(x, weight):
        for _ in range(3):
            x = mlp(x, weight)
        return x

    text = str(torch_gk.explain(layers, torch.randn(8, 16), torch.randn(16, 16)))

    assert text.startswith("layers: 9 ops fused into 3 kernels, 3 left to ATen, in 1 graph\n")
    assert "3 silu, sin, mul 3 KiB" in " ".join(text.split())


def test_options_dynamic_and_keywords_arrive():
    def row_sums(x, *, scale):
        return (x * scale).sum(1)

    x = torch.randn(4, 8)
    unfused = torch_gk.explain(row_sums, x, scale=2, options={"fusion_ops_level": 0})
    dynamic = torch_gk.explain(row_sums, x, scale=2, dynamic=True)

    assert [fallback.op for fallback in unfused.fallbacks] == ["aten.sum.dim_IntList"]
    assert not dynamic.fallbacks
    assert dynamic.kernels[0].types != ["f32[4]"]


def test_backward_is_reported_and_leaves_gradients_alone():
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Sigmoid())
    x = torch.randn(4, 8, requires_grad=True)
    history = x.exp()

    report = torch_gk.explain(model, history)

    assert "aten.sigmoid_backward.default" in [op for k in report.kernels for op in k.ops]
    assert all(kernel.source for kernel in report.kernels)
    assert x.grad is None and model[0].weight.grad is None
    history.sum().backward()


def test_graph_breaks_give_several_graphs_every_time():
    def broken(x):
        x = x.sin() + 1
        torch._dynamo.graph_break()
        return x.cos() + 1

    for _ in range(torch._dynamo.config.recompile_limit + 1):
        assert len(torch_gk.explain(broken, torch.randn(4)).kernels) == 2


def test_compiled_code_survives_and_is_explained_afresh():
    compiled = torch.compile(mlp, backend=torch_gk._backend.backend)
    arguments = torch.randn(8, 16), torch.randn(16, 32)
    compiled(*arguments)

    assert len(torch_gk.explain(compiled, *arguments).kernels) == 1
    assert torch_gk.explain(mlp, torch.randn(3, 16), arguments[1]).kernels[0].types == [
        "f32[3, 32]"
    ]
    with torch.compiler.set_stance("fail_on_recompile"):
        compiled(*arguments)


def test_nothing_to_compile():
    assert "captured no tensor operation" in str(torch_gk.explain(lambda n: n + 1, 2))
    with pytest.raises(TypeError, match="function or a module"):
        torch_gk.explain(torch.ones(1))


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or pytest.skip("needs chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser, tmp_path):
    page = browser.new_page(viewport={"width": 1440, "height": 900})
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    path = tmp_path / "new folder" / "report.html"

    def show(report):
        report.save_html(path)
        page.goto(path.as_uri())
        return page

    yield show
    assert requests == [path.as_uri()]
    assert not errors


def test_twelve_layers_stay_readable_and_clicks_show_kernels(show):
    def layers(x, weight, mask):
        mask = mask.cumsum(0) @ weight
        for _ in range(12):
            x = F.layer_norm(x + F.gelu(x @ weight + mask) @ weight, (16,))
        return x

    report = torch_gk.explain(
        layers, *torch.randn(3, 16, 16), options={"disable_cluster_ops": "mm"}
    )
    page = show(report)

    boxes = page.locator(".graph rect").evaluate_all("r => r.map(b => b.getBoundingClientRect())")
    assert len(boxes) == len(report.kernels) + len(report.fallbacks) >= 48
    assert min(box["height"] for box in boxes) > 30
    for index, a in enumerate(boxes):
        for b in boxes[:index]:
            apart_in_x = a["left"] >= b["right"] or b["left"] >= a["right"]
            assert apart_in_x or a["top"] >= b["bottom"] or b["top"] >= a["bottom"]
    assert page.locator("main").evaluate("main => main.scrollWidth <= main.clientWidth")
    fills = page.locator(".kernel rect").evaluate_all("r => r.map(b => getComputedStyle(b).fill)")
    assert len(set(fills)) == page.locator("nav .kernel").count() < 6
    times = [sum(k.seconds for k in report.kernels), sum(f.seconds for f in report.fallbacks)]
    shares = [int(text[:-1]) for text in page.locator("nav > .bar span").all_inner_texts()]
    assert shares == sorted(shares, reverse=True) and min(times) > 0

    page.locator(".graph .kernel").last.click()
    assert page.locator("aside pre:visible").text_content() == report.kernels[-1].source
    page.locator("nav button:not(.kernel)").first.click()
    assert report.fallbacks[0].reason in page.locator("aside section:visible").inner_text()


def test_names_and_source_stay_text(show):
    def marked_up(x):
        return x.sin() * len("</code></script><b>bold</b> & {{ 7 * 7 }} \\N")

    marked_up.__name__ = "</title><i>größe</i>"
    page = show(torch_gk.explain(marked_up, torch.randn(4)))
    page.locator(".graph .kernel").click()

    assert page.locator("h1").inner_text() == marked_up.__name__
    assert "</script><b>bold</b> & {{ 7 * 7 }}" in page.locator("aside").inner_text()
    assert page.locator("b, i").count() == 0


def test_a_function_may_run_its_own_backward():
    def step(x):
        loss = x.sigmoid().sum()
        loss.backward()
        return loss

    report = torch_gk.explain(step, torch.randn(4, requires_grad=True))
    assert all(kernel.schedule for kernel in report.kernels)
    assert "aten.sigmoid_backward.default" in [op for k in report.kernels for op in k.ops]


def test_it_says_why_neighbouring_kernels_stayed_apart():
    def fn(x):
        rows = x.exp().sum(1)
        return rows.cumsum(0)

    report = torch_gk.explain(fn, torch.randn(300, 200))
    first, second = report.kernels
    assert second.apart == {first: "no one loop nest suits both"} and not first.apart
    assert "cumsum  no one loop nest suits both" in str(report)


def test_a_lone_op_goes_to_aten_where_that_is_faster():
    thin, square = torch.randn(50_000, 4), torch.randn(500, 400)
    [fallback] = torch_gk.explain(lambda x: x.flip(1), thin).fallbacks
    assert fallback.reason == "it has nothing to fuse with, and ATen is faster on short rows"
    assert not torch_gk.explain(lambda x: x.flip(1), square).fallbacks
    assert not torch_gk.explain(lambda x: x.flip(1).exp(), thin).fallbacks
    asked = {"enable_cluster_ops": ["flip"]}
    assert not torch_gk.explain(lambda x: x.flip(1), thin, options=asked).fallbacks
