"""Operators of torch_gk.fuse and torch_gk.jit on odd layouts, odd tensors and too little memory."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from region_support import fused_by, watch
from support import run_python
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode

pytestmark = pytest.mark.filterwarnings(
    "ignore:`torch.jit", "ignore::FutureWarning", "ignore:The PyTorch API of nested"
)
ENTRIES = pytest.mark.parametrize("entry", ["fuse", "jit"])


def softsign(y):
    return y / (y.abs() + 1)


def significant_strides(x):
    return [stride for size, stride in zip(x.shape, x.stride(), strict=True) if size > 1]


VIEWS = {
    "columns": lambda x: x[:, 2::4],
    "rows of the transpose": lambda x: x.t()[1::3],
    "both": lambda x: x[::5, 1::3],
    "windows": lambda x: x.unfold(0, 2, 2)[:, ::3],
    "reshaped": lambda x: x[:, :4].unsqueeze(0).expand(2, -1, -1).permute(1, 2, 0).flatten(0, 1),
}
SHAPES = [(2, 4), (5, 3), (65, 128), (3, 9), (16, 4), (7, 3), (40, 2), (9, 30)]


@pytest.mark.parametrize("view", VIEWS)
def test_strides_are_eagers_whichever_sizes_came_first(view):
    for offset, shapes in enumerate([SHAPES, SHAPES[::-1], SHAPES[4:] + SHAPES[:4]]):

        def function(x, offset=offset):
            return softsign(VIEWS[view](x)) + offset

        fused = fused_by("jit", lambda x: function(x), torch.randn(2, 4))
        for shape, transposed in itertools.product(shapes, [False, True]):
            x = torch.randn(shape[::-1]).t() if transposed else torch.randn(shape)
            with watch() as activity:
                got = fused(x)
            assert activity.gk and not activity.unfused
            torch.testing.assert_close(got, function(x))
            assert got.numel() == 0 or significant_strides(got) == significant_strides(function(x))


def test_ordinary_sizes_share_programs():
    fused = fused_by("jit", lambda x: softsign(x[:, 2::4]) * 7, torch.randn(2, 4))
    with watch() as activity:
        for size in range(12, 40):
            fused(torch.randn(size - 5, size))
    # One for the first call, one where the rows are evenly spaced columns, and one for the rest.
    assert (activity.compiled, activity.unfused) == (3, 0)


def test_the_memory_format_of_a_single_pixel_is_heeded():
    def function(x):
        return F.interpolate(x, scale_factor=2.0).sin()

    x = torch.randn(2, 3, 1, 1)
    fused = fused_by("jit", function, x)
    for pixel in (x, x.as_strided(x.shape, (3, 1, 3, 3))):
        torch.testing.assert_close(fused(pixel), function(pixel), check_stride=True)


class AtenOnly(TwoTensor):
    """Like DTensor and others, it has rules for ATen's ops alone."""

    @classmethod
    def __torch_dispatch__(cls, func, types, args, kwargs):
        assert func.namespace == "aten"
        return super().__torch_dispatch__(func, types, args, kwargs)


@ENTRIES
@pytest.mark.parametrize("subclass", [TwoTensor, AtenOnly])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_subclass_sees_each_op(entry, subclass, mode):
    def function(x, y):
        return (x * 2).sin() + y

    def outcome(function):
        x = subclass(torch.ones(2), torch.zeros(2)).requires_grad_()
        with mode():
            results = [function(x, torch.ones(2)), function(torch.ones(2), x)]
        if results[0].requires_grad:
            results += torch.autograd.grad(sum(results).sum(), x)
        return [(result.a, result.b) for result in results]

    fused = fused_by(entry, function, torch.ones(2), torch.ones(2))
    for _ in range(3):
        torch.testing.assert_close(outcome(fused), outcome(function))


@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
def test_nested_tensors(layout):
    def function(x):
        return (x * 2).sin()

    fused = fused_by("jit", function, torch.ones(2))
    x = torch.nested.nested_tensor([torch.randn(2, 3), torch.randn(4, 3)], layout=layout)
    for mode in (torch.enable_grad, torch.inference_mode):
        with mode():
            torch.testing.assert_close(fused(x).unbind(), function(x).unbind())


@pytest.mark.parametrize(("entry", "namespace"), [("fuse", "gk"), ("jit", "aten")])
def test_a_dispatch_mode_can_pass_calls_on(entry, namespace):
    seen = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func.namespace)
            return func(*args, **(kwargs or {}))

    x = torch.randn(3)
    fused = fused_by(entry, softsign, x)
    for _ in range(3):
        with Recorder():
            got = fused(x)
        torch.testing.assert_close(got, softsign(x))
    assert set(seen) == {namespace}


def test_running_out_of_memory_raises_and_disables_nothing():
    source = """
        import resource
        import torch, torch_gk

        def outer(x):
            return (x[:, None] * x).tanh() + 1

        sizes = ({0: torch.export.Dim.AUTO},)
        fused = torch_gk.fuse(outer, (torch.randn(8),), dynamic_shapes=sizes)
        fused(torch.randn(8)), fused(torch.randn(9))
        large = torch.randn(20000)
        mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + (600 << 20), -1))
        with torch.autograd.profiler.profile() as profile:
            try:
                fused(large)
            except RuntimeError as error:
                print("memory" in str(error))
            fused(large[:100])
        names = {event.name for event in profile.function_events}
        print(sorted(names & {"aten::mul", "gk::compile"}))
    """
    assert run_python(source).split() == ["True", "[]"]
