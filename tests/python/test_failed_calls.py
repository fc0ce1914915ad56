"""What a call leaves behind when it raises or is interrupted."""

import signal

import pytest
import torch
from support import Compiled

TABLE = torch.arange(1.0, 5)


def write_after(fn):
    def both(x, index):
        same = x * 2
        result = fn(index)
        x.copy_(same)
        return result

    return both


@pytest.mark.parametrize(
    ("fn", "bad"),
    [
        pytest.param(lambda x, i: x.add_(TABLE[i]), 9, id="index"),
        pytest.param(lambda x, i: x.add_(12 // i), 0, id="division"),
        pytest.param(lambda x, i: x.mul_(TABLE.gather(0, i).sum()), 9, id="reduction"),
        pytest.param(write_after(lambda i: TABLE[i].exp()), 9, id="another_kernel"),
        pytest.param(write_after(lambda i: TABLE.put(i, TABLE)), 9, id="library_call"),
    ],
)
def test_an_input_is_not_written_by_a_call_that_raises(fn, bad):
    run = Compiled(fn)
    for call in fn, run:
        x = torch.ones(4)
        with pytest.raises((IndexError, RuntimeError)):
            call(x, torch.tensor([1, 2, bad, 3]))
        assert x.tolist() == [1, 1, 1, 1]
    run.assert_matches_eager(x, torch.tensor([1, 2, 3, 3]))
    run.assert_fused(["put"])


def test_a_signal_is_handled_between_steps():
    def fn(x, has_finished):
        for _ in range(40):
            x = (x @ x).tanh()
        has_finished.copy_(x[0, 0] < 2)

    run = Compiled(fn, dynamic=True)
    run(torch.randn(8, 8), torch.tensor(False))
    x, has_finished = torch.randn(2048, 2048), torch.tensor(False)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
            run(x, has_finished)
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    assert not has_finished
    run.assert_matches_eager(torch.eye(8), has_finished)
    run.assert_fused()
