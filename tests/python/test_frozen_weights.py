"""freeze_weights follows each way in which a parameter or a buffer ordinarily changes."""

import copy
import functools

import pytest
import torch
from support import Compiled
from torch import nn

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


class Model(nn.Sequential):
    def __init__(self):
        super().__init__(
            nn.Conv2d(32, 64, 3), nn.BatchNorm2d(64), nn.Flatten(), nn.Linear(256, 256)
        )
        self.eval()


def step(optimizer, model, x):
    """It changes one element, which no sample is likely to hold."""
    model[3].weight.grad = torch.zeros(256, 256)
    model[3].weight.grad[101, 77] = 1
    stepper = optimizer(model.parameters(), lr=1, fused=True, weight_decay=0)
    stepper.register_step_post_hook(lambda *_: stepper.zero_grad())
    stepper.step()


def train_statistics(model, x):
    model.train()(x * 3 + 1)
    model.eval()


def replace_data_twice(model, x):
    """The second tensor may get the address of the original."""
    for _ in range(2):
        model[3].weight.data = model[3].weight.data.index_fill(0, torch.tensor([101]), 1)


def transpose_data(model, x):
    model[3].weight.data = model[3].weight.data.t()


def swap(model, x):
    for old, new in zip(model.parameters(), Model().parameters(), strict=True):
        torch.utils.swap_tensors(old, new)


def compiled_step(model, x):
    model[3].weight.grad = torch.ones(256, 256)
    torch.compile(torch.optim.SGD([model[3].weight], lr=1).step, backend="gk")()


CHANGES = {
    "fused_sgd": functools.partial(step, torch.optim.SGD),
    "fused_adamw": functools.partial(step, torch.optim.AdamW),
    "compiled_step": compiled_step,
    "running_statistics": train_statistics,
    "one_statistic": lambda model, x: model[1].running_var.data[37].fill_(9),
    "one_element": lambda model, x: model[3].weight[101, 77].fill_(9),
    "data_assigned": replace_data_twice,
    "data_transposed": transpose_data,
    "data_scaled": lambda model, x: model[0].weight.data.mul_(2),
    "loaded": lambda model, x: model.load_state_dict(Model().state_dict()),
    "loaded_by_assignment": lambda model, x: model.load_state_dict(
        Model().state_dict(), assign=True
    ),
    "swapped": swap,
}


def test_every_ordinary_change_is_followed():
    run = Compiled(lambda model, x: model(x), options={"freeze_weights": True})
    x = torch.randn(128, 32, 4, 4)
    for name, change in CHANGES.items():
        model = Model()
        with torch.no_grad():
            before = run(model, x)
            change(model, x)
            assert not torch.allclose(model(x), before, **CLOSE), name
            torch.testing.assert_close(run(model, x), model(x), **CLOSE, msg=name)
    run.assert_fused(["convolution"])


def test_weights_made_in_inference_mode_are_followed():
    with torch.inference_mode():
        model, x = Model(), torch.randn(128, 32, 4, 4)
        run = Compiled(model, options={"freeze_weights": True})
        run(x)
        model.load_state_dict(Model().state_dict())
        torch.testing.assert_close(run(x), model(x), **CLOSE)
    run.assert_fused(["convolution"])


@pytest.mark.parametrize("changes", [False, True])
def test_weights_are_prepared_again_only_if_they_change(changes):
    teacher, x = Model(), torch.randn(128, 32, 4, 4)
    student = copy.deepcopy(teacher)
    run = Compiled(teacher, options={"freeze_weights": True})

    def work():
        with torch.no_grad(), torch.profiler.profile() as profile:
            run(x)
        return sum(event.name.startswith("gk::") for event in profile.events())

    work()
    usual = work()
    step(torch.optim.SGD, teacher if changes else student, x)
    assert (work() > usual) == changes
    assert work() == usual
