import collections
import logging
import os

# Test processes share the cores, so idle OpenMP threads must not spin. torch reads this on import.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import cuda_support
import oracle
import pytest
import torch

import torch_gk  # noqa: F401 - registers the backend where the package is not installed

pytest.register_assert_rewrite("support")
# pytest gives a handler to each logger that does not propagate. For this one, that would switch on
# Dynamo's slow tracing of itself.
logging.getLogger("torch.__trace").propagate = True


@pytest.fixture(autouse=True)
def fresh_state(monkeypatch, tmp_path_factory):
    """Every test starts with nothing compiled, the same random numbers and no ambient flags."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.delenv("TORCH_GK_FLAGS", raising=False)
    torch._dynamo.reset()
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def oracles_tally(record_property):
    """The report carries the count out of the process that ran the test."""
    oracle.tally.clear()
    yield
    record_property("tally", dict(oracle.tally))


def pytest_terminal_summary(terminalreporter):
    total = collections.Counter()
    for report in terminalreporter.getreports(""):
        total.update(dict(report.user_properties).get("tally", {}))
    terminalreporter.write_line(oracle.summary(total))


@pytest.fixture(params=[1, 132], ids="{}sm".format)
def multiprocessors(request):
    with cuda_support.assuming_multiprocessors(request.param):
        yield request.param


@pytest.fixture
def inference():
    with torch.no_grad():
        yield


@pytest.fixture
def data_dependent_sizes():
    """Keeps `.item()`, `nonzero` and masks inside one graph."""
    with torch._dynamo.config.patch(
        capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True
    ):
        yield
