"""Gradients through the operators of torch_gk.fuse and torch_gk.jit are eager's."""

import contextlib

import pytest
import torch
from region_support import fused_by, watch
from torch._dynamo import compiled_autograd
from torch.utils.checkpoint import checkpoint, set_checkpoint_early_stop

pytestmark = [
    pytest.mark.parametrize("entry", ["fuse", "jit"]),
    pytest.mark.filterwarnings("ignore:`torch.jit", "ignore::FutureWarning"),
]


def leaf():
    return torch.linspace(-1, 2, 6).reshape(2, 3).requires_grad_()


def check(entry, function, use):
    """`use` is given the function, eager and then fused, and returns what must agree."""
    fused = fused_by(entry, function, leaf())
    with watch() as activity:
        fused(leaf())
    activity.assert_fused("sin")
    torch.testing.assert_close(use(fused), use(function))


def simple(x):
    y = x * 2
    return y.sin() * y + y


def chained(x):
    features = x.tanh()
    return features, features.sin().sum() + features.sort()[0].sum()


def through_a_view(x):
    flat = x.tanh().flatten()
    return flat, flat.sin().sum() + flat.sort()[0].sum()


def through_a_piece(x):
    piece = x.tanh().chunk(2)[1]
    return piece, piece.sin().sum()


def through_a_tuple(x):
    peak = (x * 2).max(1)[0]
    return peak, (peak.sin() * x.sum(1)).sum()


def in_three_steps(x):
    first = x.tanh()
    second = first.exp() * x
    return first, second, (second.sin() * first).sum()


LINKED = [chained, through_a_view, through_a_piece, through_a_tuple, in_three_steps]


@pytest.mark.parametrize("unpacks_copies", [False, True])
@pytest.mark.parametrize("create_graph", [False, True])
def test_backward_in_inference_mode(entry, unpacks_copies, create_graph):
    def use(function):
        x = leaf()
        hooks = torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, torch.clone)
        with hooks if unpacks_copies else contextlib.nullcontext():
            loss = (function(x) + x).sum()
        with torch.inference_mode():
            return torch.autograd.grad(loss, x, create_graph=create_graph)

    check(entry, simple, use)


@pytest.mark.parametrize("function", LINKED)
def test_one_result_has_a_gradient_by_another_to_any_order(entry, function):
    def use(function):
        x = leaf()
        *earlier, score = function(x)
        first = torch.autograd.grad(score, [x, *earlier], create_graph=True)
        by_x, *others = (gradient.square().sum() for gradient in first)
        second = torch.autograd.grad(sum(others), [x, *earlier], retain_graph=True)
        return first, second, torch.autograd.grad(by_x, x)

    check(entry, function, use)


def test_a_hook_on_one_result_sees_and_changes_the_gradient_from_another(entry):
    def use(function):
        x = leaf()
        features, score = function(x)
        features.register_hook(lambda gradient: gradient.clamp(max=1.7))
        features.retain_grad()
        score.backward()
        return features.grad, x.grad

    check(entry, chained, use)


def test_a_result_may_be_written_before_the_backward_pass_of_another(entry):
    def function(x):
        shifted = x + 1
        return shifted, (shifted * 2).sin()

    def use(function):
        x = leaf()
        shifted, result = function(x)
        shifted.mul_(3)
        return torch.autograd.grad((shifted + result).sum(), x)

    check(entry, function, use)


def test_results_that_share_only_a_mask_have_separate_graphs(entry):
    def function(x):
        mask = x > 0
        return (x * mask).sin(), (x * ~mask).exp()

    def use(function):
        x = leaf()
        for result in function(x):
            result.sum().backward()
        return x.grad

    check(entry, function, use)


def test_results_that_share_most_of_their_work_run_op_by_op(entry):
    def function(x):
        for _ in range(30):
            x = x.sin()
        return tuple(x * k for k in range(2, 10))

    fused, x = fused_by(entry, function, leaf()), leaf()
    with watch() as activity:
        results = fused(x)
    assert activity.gk and "sin" in activity.aten
    got, want = (torch.autograd.grad(sum(ys).sum(), x) for ys in (results, function(x)))
    torch.testing.assert_close(got, want)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(entry, reentrant):
    def use(function):
        x = leaf()
        # TorchScript turns the exception that stops the second run early into an error.
        with set_checkpoint_early_stop(False):
            results = checkpoint(function, x, use_reentrant=reentrant)
        sum(result.sum() for result in results).backward()
        return x.grad

    check(entry, in_three_steps, use)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_compiled_autograd_tells_regions_apart(entry, backend):
    def use(function):
        x = leaf()
        loss = sum(result.sum() for result in function(x))
        with compiled_autograd._enable(torch.compile(backend=backend, fullgraph=True)):
            loss.backward()
        return x.grad

    for function in (lambda x: ((x * 2).sin(),), lambda x: ((x * 3).sin(),), in_three_steps):
        check(entry, function, use)
