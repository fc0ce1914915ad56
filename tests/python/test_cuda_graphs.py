"""mode="reduce-overhead", and the user's own CUDA graphs."""

import gc
import inspect

import pytest
import stand_in
import torch
import torch.nn.functional as F
import transformers
from cuda_support import (
    assert_close,
    count_replays,
    hold_up_stream,
    layers,
    needs_gpu,
    needs_stand_in,
    on_small_and_large_gpus,
    randn,
    wait_for_compiles,
)
from support import Compiled, check, outcome
from torch.nn.attention import SDPBackend, sdpa_kernel

pytestmark = needs_gpu


def replayed(fn, **settings):
    return Compiled(fn, options={"mode": "reduce-overhead"}, **settings)


def warm_up(compiled, *args):
    """The next call with these arguments is captured."""
    compiled(*args)
    wait_for_compiles()


def graph_pools():
    """Those that hold memory on the first device."""
    segments = torch.cuda.memory_snapshot()
    pools = {each["segment_pool_id"] for each in segments if each["device"] == 0}
    return {pool for pool in pools if pool[1]}


@pytest.fixture
def weight():
    return randn(64, 64) / 8


@on_small_and_large_gpus
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_users_own_graph_captures_a_compiled_function(mode):
    def fn(x):
        return (x - x.mean(0)).exp()

    compiled = check(fn, randn(64, 64), options={"mode": mode}, dynamic=None)
    compiled(randn(8, 32))
    x, graph = randn(3000, 24), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = compiled(x)
    x.normal_()
    graph.replay()
    assert_close(result, fn(x))
    compiled.assert_fused()


@on_small_and_large_gpus
def test_changing_shapes_are_replayed_into_outputs_that_last(weight):
    compiled = replayed(layers, dynamic=True)
    inputs = [randn(rows, 64) for _ in range(4) for rows in (2, 9, 40)]
    results = []
    for x in inputs:
        results.append(compiled(x, weight))
        wait_for_compiles()
    for x, result in zip(inputs, results, strict=True):
        assert_close(result, layers(x, weight))
    assert count_replays(lambda: compiled(inputs[0], weight)) == 1


def test_each_replay_draws_new_random_numbers_and_follows_the_seed(weight):
    compiled, x = replayed(lambda x, w: F.dropout(layers(x, w))), randn(16, 64)
    warm_up(compiled, x, weight)
    runs = []
    for _ in range(2):
        torch.manual_seed(1)
        runs.append([tuple((compiled(x, weight) == 0).flatten().tolist()) for _ in range(4)])
    assert runs[0] == runs[1] and len(set(runs[0])) == 4
    assert count_replays(lambda: compiled(x, weight)) == 1


def test_replays_on_two_streams_take_turns_at_their_memory(weight):
    compiled, side = replayed(layers), torch.cuda.Stream()
    first, second = randn(2, 8, 64)
    for x in (first, second, first):
        warm_up(compiled, x, weight)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        hold_up_stream()
        aside = compiled(first, weight)
    assert_close(compiled(second, weight), layers(second, weight))
    # That call has waited for the one before.
    assert_close(aside, layers(first, weight))


def test_training_works_after_replays_in_inference_mode(weight):
    compiled = replayed(layers)
    with torch.inference_mode():
        for _ in range(4):
            warm_up(compiled, randn(8, 64), weight)
        assert count_replays(lambda: compiled(randn(8, 64), weight)) == 1
    for _ in range(4):
        x = randn(8, 64, requires_grad=True)
        compiled.assert_matches_eager(x, weight.clone().requires_grad_(), rtol=1e-2, atol=1e-2)
    compiled.assert_fused(["mm"])


@pytest.mark.parametrize("dropout", [0.0, 0.1])
def test_attention_trains_fused(dropout, weight):
    def attend(x, weight):
        heads = layers(x, weight)
        return F.scaled_dot_product_attention(heads, heads, heads, dropout_p=dropout).tanh()

    compiled, x = replayed(attend), randn(2, 2, 16, 64, requires_grad=True)
    for _ in range(4):
        with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
            torch.manual_seed(1)
            want = outcome(attend, (x, weight))
            torch.manual_seed(1)
            got = outcome(compiled, (x, weight))
        torch.testing.assert_close(got, want, rtol=1e-2, atol=1e-2)
    assert not any(graph.program.unfused_runs for graph in compiled.graphs)


def test_a_host_scalar_that_changes_is_not_replayed(weight):
    compiled = replayed(lambda x, w, scale: layers(x, w) * scale)
    x, scale = randn(8, 64), torch.tensor(1.0)
    for call in range(9):
        scale += call % 3 == 0
        assert_close(compiled(x, weight, scale), compiled.fn(x, weight, scale))
    assert count_replays(lambda: compiled(x, weight, scale)) == 1


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there is one GPU")
def test_the_second_device_has_graphs_of_its_own(weight):
    compiled, x, weight = replayed(layers), randn(8, 64, device="cuda:1"), weight.to("cuda:1")
    for _ in range(3):
        assert_close(compiled(x, weight), layers(x, weight))
    assert count_replays(lambda: compiled(x, weight)) == 1
    assert torch.cuda.current_device() == 0


@on_small_and_large_gpus
def test_a_decode_step_with_a_static_cache_is_one_graph():
    config = transformers.LlamaConfig(
        vocab_size=64,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
    model = transformers.LlamaForCausalLM(config).cuda().eval().requires_grad_(False)

    is_renamed = "cache" in inspect.signature(model.forward).parameters

    def step(cache, token):
        return model(token, **{"cache" if is_renamed else "past_key_values": cache}).logits

    ours, eagers = (transformers.StaticCache(config=config, max_cache_len=16) for _ in range(2))
    tokens, compiled = torch.randint(64, (1, 9), device="cuda"), replayed(step)
    for cache in (ours, eagers):
        step(cache, tokens[:, :3])
    replays = []
    for token in tokens[:, 3:].split(1, 1):
        got = []
        replays.append(count_replays(lambda: got.append(compiled(ours, token.clone()))))
        assert_close(got[0], step(eagers, token))
        wait_for_compiles()
    assert replays[-2:] == [1, 1] and len(compiled.graphs) == 1
    compiled.assert_fused(["mm", "bmm", "_scaled_dot_product_efficient_attention"])


@needs_stand_in
def test_a_graph_outlasts_its_replays_and_all_share_one_pool(weight):
    x = randn(8, 64)
    with stand_in.counting("graphs_destroyed", "graphs_destroyed_in_flight") as growth:
        for _ in range(3):
            torch._dynamo.reset()
            compiled = replayed(lambda x, w: F.dropout(layers(x, w)))
            warm_up(compiled, x, weight)
            # Each input that moves ends a recording, whose replay is still queued.
            for args in [(x, weight), (x.clone(), weight), (x, weight), (x, weight.clone())]:
                compiled(*args)
            del compiled
            gc.collect()
    assert growth["graphs_destroyed"] > 0 and growth["graphs_destroyed_in_flight"] == 0
    assert len(graph_pools()) == 1


def convolves(x, weight, column):
    """Here a library allocates a large tensor."""
    return layers(x, weight) + F.conv1d(column.T, column[:, :, None])[0, :64]


def multiplies(x, weight, column):
    """Here gk does."""
    return layers(x, weight) + (column @ column.T)[0, :64]


@needs_stand_in
@pytest.mark.parametrize("fn", [convolves, multiplies])
def test_a_capture_that_runs_out_of_memory_warns_and_gives_the_right_answer(fn, weight):
    args = randn(8, 64), weight, randn(2500, 1)
    compiled, want = replayed(fn), fn(*args)
    warm_up(compiled, *args)
    gc.collect()
    torch.cuda.empty_cache()
    # Half of a cached block is in use, so it serves direct runs and cannot be freed for the pool.
    torch.empty(64 << 20, dtype=torch.uint8, device="cuda")
    _half = torch.empty(32 << 20, dtype=torch.uint8, device="cuda")
    with (
        stand_in.controlled("free_bytes", 4 << 20),
        stand_in.counting("captures") as growth,
        pytest.warns(UserWarning, match="(?s)capturing them failed.*out of memory") as caught,
    ):
        for _ in range(2):
            assert_close(compiled(*args), want)
    assert growth == {"captures": 2}
    assert not any("frame #" in str(each.message) for each in caught)
    assert not compiled.graphs[0].program.unfused_runs
    torch.cuda.empty_cache()
    assert not graph_pools()


@needs_stand_in
def test_a_capture_takes_the_memory_that_pytorch_has_cached(weight):
    compiled, args = replayed(convolves), (randn(8, 64), weight, randn(600, 1))
    warm_up(compiled, *args)
    torch.empty(64 << 20, dtype=torch.uint8, device="cuda")
    with stand_in.controlled("free_bytes", 4 << 20), stand_in.counting("replays") as growth:
        got = compiled(*args)
    assert growth == {"replays": 1}
    assert_close(got, convolves(*args))
