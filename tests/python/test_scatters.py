"""Scatters on the CPU: fused with their producers, and the same on any number of threads."""

import pytest
import torch
import torch.nn.functional as F
from support import Compiled, check

NODES, EDGES = 300, 5000


def graph(width, requires_grad=False):
    x = torch.randn(NODES, width, requires_grad=requires_grad)
    weights = torch.rand(EDGES, requires_grad=requires_grad)
    return x, weights, torch.randint(NODES, (EDGES,)), torch.randint(NODES - 9, (EDGES,))


def passes_messages(x, weights, sources, targets):
    return torch.zeros_like(x).index_add_(0, targets, x[sources] * weights[:, None])


@pytest.mark.parametrize("width", [1, 3, 32, 100])
@pytest.mark.parametrize("dynamic", [False, True])
def test_rows_of_any_width(width, dynamic):
    check(passes_messages, *graph(width), dynamic=dynamic)


@pytest.mark.parametrize("trains", [False, True])
def test_messages_are_never_stored(trains):
    def fn(x, weights, sources, targets):
        messages = x.tanh().index_select(0, sources) * weights[:, None]
        return torch.zeros_like(x).index_add_(0, targets, messages).relu()

    compiled = check(fn, *graph(32, requires_grad=trains))
    assert f"f32[{EDGES}, 32]" not in [each for kernel in compiled.kernels for each in kernel.types]


def test_a_gathered_input_may_be_written_before_the_backward():
    bank, weights, sources, _ = graph(4)
    compiled = Compiled(lambda bank, w: (bank.index_select(0, sources) * w[:, None]).sum())
    want, loss = bank[sources].sum(1), compiled(bank, weights.requires_grad_())
    bank.zero_()
    torch.testing.assert_close(torch.autograd.grad(loss, weights)[0], want)
    compiled.assert_fused()


def test_a_mean_of_narrow_integers_wraps_as_in_eager():
    def fn(x, at, ones):
        return x.scatter_reduce(0, at, ones, "mean", include_self=False) + 1

    ones = torch.ones(130, dtype=torch.int8)
    check(fn, ones[:2].clone(), ones.long(), ones, fallbacks=["scatter_reduce"])


def test_an_embeddings_gradient_skips_a_padding_index_that_is_out_of_range():
    def fn(grad, ids):
        return torch.ops.aten.embedding_dense_backward(grad, ids, 4, -1, False)

    check(fn, torch.randn(3, 5), torch.tensor([2, -1, 0]))


@pytest.mark.parametrize("how", ["sum", "mean", "amax", "amin"])
@pytest.mark.parametrize("include_self", [False, True])
def test_reductions_and_their_gradients(how, include_self):
    def fn(x, weights, sources, targets):
        messages = x.index_select(0, sources) * weights[:, None]
        index = targets[:, None].expand_as(messages)
        return x.scatter_reduce(0, index, messages, how, include_self=include_self)

    check(fn, *graph(24, requires_grad=True))


def test_the_thread_count_changes_no_bit():
    arguments, compiled, threads = graph(256), Compiled(passes_messages), torch.get_num_threads()
    results = []
    for count in 1, 2, 7:
        torch.set_num_threads(count)
        results.append(compiled(*arguments))
    torch.set_num_threads(threads)
    assert all(torch.equal(result, results[0]) for result in results)
    compiled.assert_fused()


@pytest.mark.parametrize("read", [F.embedding, lambda i, x: x[i], lambda i, x: x.gather(0, i)])
def test_gradients_of_reads_through_indices(read):
    check(read, torch.randint(50, (70, 8)), torch.randn(50, 8, requires_grad=True))


@pytest.mark.parametrize("mode", ["sum", "mean"])
@pytest.mark.parametrize("padding_idx", [None, 2])
@pytest.mark.parametrize("offsets", [None, [0, 0, 7, 30, 30, 59]])
def test_embedding_bags(mode, padding_idx, offsets):
    def fn(ids, table, offsets):
        return F.embedding_bag(ids, table, offsets, mode=mode, padding_idx=padding_idx).relu()

    ids = torch.randint(9, (60,) if offsets else (12, 5))
    check(fn, ids, torch.randn(9, 20, requires_grad=True), offsets and torch.tensor(offsets))


@pytest.mark.parametrize("offsets", [[1, 3], [0, 5, 3], [0, 99]])
def test_bad_offsets_raise(offsets):
    compiled = Compiled(F.embedding_bag)
    with pytest.raises(RuntimeError, match="outside the domain"):
        compiled(torch.randint(9, (8,)), torch.randn(9, 4), torch.tensor(offsets))
    compiled.assert_fused()
