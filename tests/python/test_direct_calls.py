"""An inference graph is called without AOTAutograd's wrappers, unless it needs them."""

import sys

import pytest
import torch
from support import Compiled, check
from torch.distributed._functional_collectives import AsyncCollectiveTensor


def goes_through_wrappers(compiled, *args):
    files = set()
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
    try:
        compiled(*args)
    finally:
        sys.setprofile(None)
    # In torch 2.11, one of Dynamo's guards calls into utils.py.
    return any("_aot_autograd" in file and not file.endswith("utils.py") for file in files)


@pytest.mark.parametrize(
    ("fn", "needs_wrappers"),
    [
        (lambda x: x.sin() + 1, False),
        (lambda x: x.add_(1).sum(), False),
        (lambda x: (x[1:], x + 1), True),
        (lambda x: (y := x + 1, y[0]), False),
    ],
)
def test_wrappers_run_only_where_they_have_work(fn, needs_wrappers):
    x = torch.arange(6.0)
    assert goes_through_wrappers(check(fn, x), x) == needs_wrappers


def test_a_written_input_advances_its_version():
    x, weight = torch.ones(4), torch.ones(4, requires_grad=True)
    compiled = check(lambda x: x.mul_(2) + 1, x)
    loss = (x * weight).sum()
    compiled(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_graph_from_the_cache_is_called_directly_too():
    x = torch.ones(4)
    for _ in range(2):
        torch._dynamo.reset()
        assert not goes_through_wrappers(check(lambda x: x.cos() * 2, x), x)


def test_the_result_of_a_collective_is_waited_for():
    compiled = Compiled(lambda x: x * 2)
    pending = AsyncCollectiveTensor(torch.ones(4))
    assert torch.equal(compiled(pending), torch.full((4,), 2.0))
    compiled.assert_fused(["wait_tensor"])
    assert goes_through_wrappers(compiled, AsyncCollectiveTensor(torch.ones(4)))
