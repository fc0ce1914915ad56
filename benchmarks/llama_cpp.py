"""llama.cpp, on random weights in the shapes of a Llama from transformers."""

import importlib.util
import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

import torch

FORMATS = {"float32": "F32", "bfloat16": "BF16", "int8": "Q8_0", "int4": "Q4_0"}


def is_installed() -> bool:
    programs = map(shutil.which, ["llama-bench", "llama-quantize"])
    return all([importlib.util.find_spec("gguf"), *programs])


def weight_shapes(config: Any) -> dict[str, tuple[int, ...]]:
    """By their names in GGUF. The embedding is the output's weight too."""
    width, inner = config.hidden_size, config.intermediate_size
    keys = config.head_dim * config.num_key_value_heads
    layer = {
        "attn_norm": (width,),
        "attn_q": (width, width),
        "attn_k": (keys, width),
        "attn_v": (keys, width),
        "attn_output": (width, width),
        "ffn_norm": (width,),
        "ffn_gate": (inner, width),
        "ffn_up": (inner, width),
        "ffn_down": (width, inner),
    }
    layers = range(config.num_hidden_layers)
    ends = {"token_embd": (config.vocab_size, width), "output_norm": (width,)}
    return ends | {f"blk.{i}.{part}": shape for i in layers for part, shape in layer.items()}


def _write_gguf(config: Any, path: Path) -> None:
    import gguf

    file = gguf.GGUFWriter(path, "llama")
    file.add_block_count(config.num_hidden_layers)
    file.add_context_length(config.max_position_embeddings)
    file.add_embedding_length(config.hidden_size)
    file.add_feed_forward_length(config.intermediate_size)
    file.add_head_count(config.num_attention_heads)
    file.add_head_count_kv(config.num_key_value_heads)
    file.add_layer_norm_rms_eps(config.rms_norm_eps)
    file.add_vocab_size(config.vocab_size)
    file.add_tokenizer_model("none")
    for name, shape in weight_shapes(config).items():
        weight = torch.ones(shape) if len(shape) == 1 else 0.02 * torch.randn(shape)
        file.add_tensor(f"{name}.weight", weight.numpy())
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


def _run(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} ended with {done.returncode}: {done.stderr[-300:]}")
    return done.stdout


def write_model(config: Any, weights: str, path: Path) -> None:
    wide = path.with_suffix(".wide")
    _write_gguf(config, wide)
    _run("llama-quantize", "--pure", wide, path, FORMATS[weights])
    wide.unlink()


def token_seconds(path: Path, prompt: int, written: int) -> tuple[float, float]:
    """What a token takes to read, and to write after the prompt."""
    on_the_cpu = "-ngl", 0, "-dev", "none"
    bench = (
        "llama-bench",
        *on_the_cpu,
        "-m",
        path,
        "-t",
        torch.get_num_threads(),
        "-r",
        1,
        "-o",
        "json",
    )
    (reading,) = json.loads(_run(*bench, "-p", prompt, "-n", 0))
    (writing,) = json.loads(_run(*bench, "-p", 0, "-n", written, "-d", prompt))
    return 1 / reading["avg_ts"], 1 / writing["avg_ts"]
