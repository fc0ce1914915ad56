"""Writes in place: eager's answers, and the cost of what is written."""

import pytest
import torch
from support import Compiled, check

R = torch.randn
TABLE = 4096, 16


def bytes_moved(compiled):
    return sum(kernel.bytes_moved for kernel in compiled.kernels)


def by_slice(x, new, at):
    x[100:104] = new


def by_select(x, new, at):
    x[:4].t()[3] = new[:, 0] * 2


def by_diagonal(x, new, at):
    x.diagonal().copy_(new[0])


def by_index(x, new, at):
    x[at] = new.tanh()


def by_accumulating_index(x, new, at):
    x.index_put_((at,), new, accumulate=True)


def by_index_copy(x, new, at):
    x.index_copy_(0, at, new * 2)
    return x[:8].sum()


def by_index_add(x, new, at):
    x.index_add_(0, at, new, alpha=0.5)


def by_scatter(x, new, at):
    x.scatter_(0, at[:, None].expand(4, 16), new)


def through_views(x, new, at):
    x.view(2, 2048, 16)[1, :, 2:10].index_add_(0, at, new[:, :8])


def in_a_loop(x, new, at):
    for i in range(4):
        x[i + 1] = x[i] * 0.5 + new[i]


def with_an_operator(x, new, at):
    x[8:12] += new


def returning_the_input(x, new, at):
    return x.index_copy_(0, at, new)[:50]


WRITES = [
    by_slice,
    by_select,
    by_diagonal,
    by_index,
    by_accumulating_index,
    by_index_copy,
    by_index_add,
    by_scatter,
    through_views,
    in_a_loop,
    with_an_operator,
    returning_the_input,
]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("write", WRITES)
def test_a_write_into_an_input_costs_its_own_size(write, dynamic):
    x = R(TABLE)
    compiled = check(write, x, R(4, 16), torch.tensor([5, 2000, 7, 1]), dynamic=dynamic)
    assert bytes_moved(compiled) < x.nbytes / 20


@pytest.mark.parametrize("write", WRITES)
def test_a_write_into_an_intermediate_costs_its_own_size(write):
    def fn(x, new, at):
        y = x.sort(0).values
        write(y, new, at)
        return y

    x = R(TABLE)
    compiled = check(fn, x, R(4, 16), torch.tensor([5, 2000, 7, 1]), fallbacks=["sort"])
    assert bytes_moved(compiled) < x.nbytes / 20


@pytest.mark.parametrize("write", WRITES)
def test_gradients_pass_through_a_write(write):
    def fn(x, new, at):
        y = x.sin()
        write(y, new, at)
        return y * x

    arguments = R(TABLE, requires_grad=True), R(4, 16, requires_grad=True)
    check(
        fn,
        *arguments,
        torch.tensor([5, 2000, 7, 1]),
        fallbacks=["diagonal"],
    )


def old_value_is_returned(x, new):
    old = x.clone()
    x[3] = new
    return old


def old_row_is_read_later(x, new):
    old = x[3] * 1
    x[3] = new
    return old + x[3]


def rows_overlap(x, new):
    x[1:9] = x[:8].clone()


def rows_swap(x, new):
    x[[2, 3]] = x[[3, 2]]


def copy_is_returned(x, new):
    y = x.select_scatter(new, 0, 3)
    x.copy_(y)
    return y


def written_twice_over(x, new):
    x[3] = new
    between = x.clone()
    x[3] += 1
    x.mul_(2)
    x[5, ::2] = 7
    return between


def values_are_its_own(x, new):
    x.index_add_(0, torch.arange(4095, -1, -1), x.clone())


@pytest.mark.parametrize(
    "fn",
    [
        old_value_is_returned,
        old_row_is_read_later,
        rows_overlap,
        rows_swap,
        copy_is_returned,
        written_twice_over,
        values_are_its_own,
    ],
)
@pytest.mark.parametrize("transposed", [False, True])
def test_a_write_spares_what_is_still_needed(fn, transposed):
    check(fn, R(TABLE[::-1]).T if transposed else R(TABLE), R(16), exact=True)


@pytest.mark.parametrize("write", [by_index, by_index_copy, by_index_add, by_scatter])
def test_a_bad_index_raises_before_an_input_is_written(write):
    x, compiled = R(TABLE), Compiled(write)
    before = x.clone()
    with pytest.raises((IndexError, RuntimeError), match="out of"):
        compiled(x, R(4, 16), torch.tensor([5, 6, 4096, 1]))
    assert torch.equal(x, before)
    compiled.assert_fused()


def test_what_aten_writes_is_not_copied_either():
    def fn(x, mask, source):
        x.masked_scatter_(mask, source)

    compiled = check(fn, R(TABLE), R(TABLE) > 2, R(TABLE), fallbacks=["masked_scatter"])
    assert bytes_moved(compiled) == 0


addresses = []


@torch.library.custom_op("gk_test::stamp", mutates_args=("log",))
def stamp(log: torch.Tensor, row: torch.Tensor) -> torch.Tensor:
    addresses.append(log.data_ptr())
    log[3] = row
    return log[4] + 1


@stamp.register_fake
def _(log, row):
    return torch.empty_like(row)


@pytest.mark.parametrize("part", [lambda x: x, lambda x: x[8:], lambda x: x[::2]])
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_mutating_custom_op_gets_the_real_tensor(part, dynamic):
    def fn(log, row):
        return stamp(part(log), stamp(part(log), row.tanh())) + log[3]

    log, row = R(TABLE), R(16)
    compiled = check(fn, log, row, dynamic=dynamic, fallbacks=["stamp", "as_strided"])
    compiled(log, row)
    assert addresses[-2:] == [part(log).data_ptr()] * 2
    assert bytes_moved(compiled) < log.nbytes / 20


def test_a_mutating_custom_op_spares_what_is_still_needed():
    def fn(log, row):
        old, doubled = log.clone(), log * 2
        total = doubled.sum(0)
        return old, total, stamp(log, row), stamp(doubled, row), doubled, log * 2

    check(fn, R(TABLE), R(16), fallbacks=["stamp"])


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_circular_pad_copies_its_middle_once(dynamic):
    def fn(x):
        return torch.nn.functional.pad(x, (1, 2, 3, 1), mode="circular")

    x = R(2, 3, 90, 100).mT
    assert bytes_moved(check(fn, x, dynamic=dynamic, exact=True)) < 4 * x.nbytes
