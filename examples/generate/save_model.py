"""Saves a Llama-like model, with its KV cache and its vocabulary, for generate.cpp."""

import argparse
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from transformers.convert_slow_tokenizer import bytes_to_unicode

import torch_gk


class Cache(nn.Module):
    """Each layer's keys and values, and how many tokens they hold."""

    length: Tensor

    def __init__(self, config: Any, capacity: int) -> None:
        super().__init__()
        self.capacity = capacity
        shape = 1, config.num_key_value_heads, capacity, config.head_dim
        self.register_buffer("length", torch.tensor(0))
        for layer in range(config.num_hidden_layers):
            self.register_buffer(f"keys_{layer}", torch.zeros(shape))
            self.register_buffer(f"values_{layer}", torch.zeros(shape))

    def positions(self, count: int) -> Tensor:
        return self.length + torch.arange(count)

    def update(
        self, keys: Tensor, values: Tensor, layer: int, *_: Any, **__: Any
    ) -> tuple[Tensor, Tensor]:
        """What transformers' attention calls."""
        positions = self.positions(keys.shape[2])
        return (
            getattr(self, f"keys_{layer}").index_copy_(2, positions, keys),
            getattr(self, f"values_{layer}").index_copy_(2, positions, values),
        )


class Read(nn.Module):
    """Takes the next tokens of the text, and gives the scores of the one after them."""

    def __init__(self, model: Any, cache: Cache) -> None:
        super().__init__()
        self.model, self.cache = model, cache

    def forward(self, tokens: Tensor) -> Tensor:
        positions = self.cache.positions(tokens.shape[0])
        is_visible = torch.arange(self.cache.capacity) <= positions[:, None]
        result = self.model(
            tokens[None],
            attention_mask=is_visible[None, None],
            position_ids=positions[None],
            past_key_values=self.cache,
            logits_to_keep=1,
        )
        self.cache.length += tokens.shape[0]
        return result.logits[0, 0]


class Vocabulary(nn.Module):
    """The bytes of all tokens end to end, where each ends, and the token that ends a text."""

    def __init__(self, spellings: list[bytes], stop: int) -> None:
        super().__init__()
        self.text = nn.Buffer(torch.tensor(list(b"".join(spellings)), dtype=torch.uint8))
        self.ends = nn.Buffer(torch.tensor(list(map(len, spellings))).cumsum(0))
        self.stop = nn.Buffer(torch.tensor(stop))

    def forward(self) -> tuple[Tensor, ...]:
        return self.text, self.ends, self.stop


def spellings_of(tokenizer: Any) -> list[bytes]:
    """A byte-level tokenizer writes each byte as a printable character."""
    byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
    tokens = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    return [bytes(byte_of[character] for character in token) for token in tokens]


def export(model: Any, vocabulary: Vocabulary, capacity: int) -> dict[str, ExportedProgram]:
    read = Read(model.eval(), Cache(model.config, capacity))
    any_length = ({0: Dim("tokens", max=capacity)},)
    with torch.no_grad():
        return {
            "read": torch.export.export(read, (torch.arange(16),), dynamic_shapes=any_length),
            # Knowing that there is one token makes for other kernels.
            "step": torch.export.export(read, (torch.arange(1),)),
            "vocabulary": torch.export.export(vocabulary, ()),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--capacity", type=int, default=1024, help="the most tokens in a text")
    parser.add_argument("--int8", action="store_true", help="quantize the weights, with torchao")
    arguments = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    if arguments.int8:
        from torchao.quantization import Int8WeightOnlyConfig, quantize_

        quantize_(model, Int8WeightOnlyConfig())
    vocabulary = Vocabulary(spellings_of(tokenizer), tokenizer.eos_token_id)
    torch_gk.save(export(model, vocabulary, arguments.capacity), arguments.file)


if __name__ == "__main__":
    main()
