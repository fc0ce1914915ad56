import gc
import weakref

import pytest
import torch
from support import Compiled, check, program, resident_megabytes
from torch.utils._python_dispatch import TorchDispatchMode

LIBRARY_MM = {"disable_cluster_ops": "mm"}
SINE = "graph(%x: f32[4, 6]) { %y: f32[4, 6] = aten.sin.default(%x) return %y }"


@torch.library.custom_op("gk_test::surprise", mutates_args=())
def surprise(x: torch.Tensor, kind: str) -> torch.Tensor:
    """Returns something other than its fake implementation promises."""
    if kind == "held":
        surprise.held = x + 1
        return surprise.held
    return {"strides": x.t().contiguous().t(), "dtype": x.double(), "shape": x[1:].clone()}[kind]


surprise.register_fake(lambda x, kind: torch.empty_like(x))


def test_library_calls_take_every_kind_of_argument():
    def fn(x, index):
        ordered = x.sort(descending=True, stable=True).values
        counts = torch.histc(x, bins=4, min=-1, max=1)
        pooled = torch.nn.functional.max_pool2d(x[None], 2)
        spectrum = torch.fft.rfft(x, norm="ortho") * 2j
        return ordered, counts, pooled, spectrum.abs(), x.index_put((index,), x[:2], True)

    args = torch.randn(4, 6), torch.tensor([0, 3])
    for level in (0, 2):
        Compiled(fn, options={"opt_level": level}).assert_matches_eager(*args)


def test_numbers_in_tensor_slots_promote_as_numbers():
    run = Compiled(lambda x: x * 2.5 + x.shape[0], options={"opt_level": 0}, dynamic=True)
    run.assert_matches_eager(torch.arange(5, dtype=torch.int32), exact=True)
    assert not run.kernels


def test_prims_ops_take_numbers_in_tensor_slots():
    """Newer releases trace this `addcmul_` as `prims.fma`, with the number as an operand."""

    def fn(x, y):
        return x.addcmul_(y, y, value=0.5)

    run = Compiled(fn, options={"opt_level": 0})
    run.assert_matches_eager(torch.randn(5), torch.randn(5))
    assert not run.kernels


def test_outputs_may_be_inputs_views_constants_and_sizes():
    def fn(x):
        y = x * torch.tensor([1.0, 2.0, 3.0])
        return x, x[1], y, y.t()[1:], x.shape[0] * 2, None

    x = torch.randn(5, 3)
    run = check(fn, x, dynamic=True)
    _, row, y, part, *_ = run(x)
    assert row.data_ptr() == x[1].data_ptr()
    assert part.data_ptr() == y[0, 1].data_ptr()


@pytest.mark.parametrize("kind", ["strides", "dtype"])
def test_a_library_result_is_brought_to_its_traced_layout(kind):
    x = torch.randn(4, 6)
    run = Compiled(lambda x: surprise(x, kind).view(-1).sin())
    torch.testing.assert_close(run(x), x.view(-1).sin())
    run.assert_fused(["surprise"], kernels=1)


def test_a_library_result_of_another_shape_is_an_error():
    with pytest.raises(RuntimeError, match=r"surprise.* \[3, 6\] where the graph needs \[4, 6\]"):
        Compiled(lambda x: surprise(x, "shape").sin())(torch.randn(4, 6))


def test_a_result_that_its_library_still_holds_is_not_overwritten():
    x = torch.randn(4, 6)
    run = Compiled(lambda x: surprise(x, "held").sin())
    for _ in range(2):
        torch.testing.assert_close(run(x), (x + 1).sin())
        torch.testing.assert_close(surprise.held, x + 1)


def test_a_buffer_with_a_live_view_is_not_overwritten():
    def fn(x):
        y = x @ x
        return y[1:], (y @ y.t()) @ y.sin()

    run = check(fn, torch.randn(8, 8) / 8, options=LIBRARY_MM, fallbacks=["mm"])
    run.assert_matches_eager(torch.randn(8, 8) / 8)


@pytest.mark.parametrize(("in_place", "allocations"), [(True, 1), (False, 2)])
def test_a_dead_buffer_is_overwritten(in_place, allocations):
    x = torch.randn(128, 128)
    options = {"enable_auto_tensor_inplace": in_place, **LIBRARY_MM}
    run = check(lambda x: (x @ x).sin(), x, options=options, fallbacks=["mm"])
    with torch.profiler.profile(profile_memory=True) as profile:
        run(x)
    events = profile.profiler.kineto_results.events()
    assert sum(event.nbytes() == x.nbytes for event in events) == allocations


def test_inputs_with_other_strides_and_offsets_are_fused():
    run = program(SINE)
    for x in (torch.randn(6, 4).t(), torch.randn(25)[1:].view(4, 6), torch.randn(6).expand(4, 6)):
        torch.testing.assert_close(run([x]), [x.sin()])
    assert run.unfused_runs == 0


def test_autograd_notices_what_a_kernel_wrote():
    weight, x = torch.randn(5, requires_grad=True), torch.randn(5)
    loss = (weight * x).sum()
    Compiled(lambda x: x.mul_(2))(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_autograd_notices_writes_to_the_base_of_a_saved_view():
    x, weight = torch.randn(3, 4, requires_grad=True), torch.randn(5, 4)
    loss = Compiled(lambda x, weight: (x @ weight.t()).sum())(x, weight)
    weight.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inputs_are_freed_after_their_last_use():
    run = program("""graph(%x: f32[8], %probe) {
        %y: f32[8] = aten.sin.default(%x)
        %freed = python.call(%probe, %y) ordered
        return %freed }""")
    inputs = [torch.randn(8)]
    reference = weakref.ref(inputs[0])
    inputs.append(lambda y: reference() is None)
    assert run(inputs) == [True]


def test_kernels_show_in_the_profiler_and_views_do_not():
    x = torch.randn(8, 8)
    run = check(lambda x: (x.t() @ x).view(-1).sin(), x, options=LIBRARY_MM, fallbacks=["mm"])
    with torch.profiler.profile() as profile:
        run(x)
    names = {event.name for event in profile.events()}
    assert {"gk::sin", "aten::mm"} <= names
    assert not names & {"aten::sin", "aten::t", "aten::view"}


def test_a_dispatch_mode_sees_every_op():
    class Doubling(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            return op(*args, **(kwargs or {})) * 2

    run, x = program(SINE), torch.randn(4, 6)
    with Doubling():
        (y,) = run([x])
    torch.testing.assert_close(y, x.sin() * 2)


def test_outputs_stay_valid_and_can_be_resized():
    run = Compiled(torch.sin)
    inputs = [torch.randn(1 << 16) for _ in range(4)]
    outputs = [run(x) for x in inputs]
    outputs[0].resize_(1 << 18)
    for x, y in zip(inputs, outputs, strict=True):
        torch.testing.assert_close(y[: 1 << 16], x.sin())


def test_kept_memory_is_reused_and_goes_with_the_program():
    run = program("graph(%x: f32[s0]) { %y = aten.neg.default(%x) return %y }")
    x = torch.ones(1 << 24)
    gc.collect()
    address = run([x])[0].data_ptr()
    assert run([x[:-1000]])[0].data_ptr() == address
    held = resident_megabytes()
    del run
    assert held - resident_megabytes() > 60
