"""Trains a small hybrid Qwen3.5 model, with transformers' own functions and with our kernels alone.

The model has a GDN layer and an attention layer. The task needs memory: each sequence is a run of
random tokens, of a random length, and then the same run again. Both runs start from the same
weights and see the same sequences. Ours packs them into one row, and transformers' pads them. On a
GPU, which is used if there is one, the steps run under autocast to bf16:

    python -m examples.train
"""

import copy
import importlib
import math
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from flashinfer_like import warmup
from flashinfer_like.integrations import transformers as adapter

VOCABULARY, SHORTEST_RUN, LONGEST_RUN, BATCH = 32, 6, 10, 32
HEAD_SIZE = 32
STEPS, LINES = 300, 20
CHANCE = math.log(VOCABULARY)  # the loss of a model that remembers nothing
LEARNT = CHANCE / 4
IGNORED = -100  # as a label

Batching = Callable[[list[Tensor], list[Tensor]], dict[str, Tensor]]


def build() -> Any:
    transformers = importlib.import_module("transformers")
    config = transformers.Qwen3_5TextConfig(
        vocab_size=VOCABULARY,
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=2,
        layer_types=["linear_attention", "full_attention"],
        tie_word_embeddings=True,
        linear_num_key_heads=2,
        linear_num_value_heads=4,
        linear_key_head_dim=HEAD_SIZE,
        linear_value_head_dim=HEAD_SIZE,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=HEAD_SIZE,
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    # As initialised, a head forgets within a few tokens.
    rates = torch.linspace(-6, -3, config.linear_num_value_heads)
    model.model.layers[0].linear_attn.A_log.data = rates
    return model.train()


def sequences(generator: torch.Generator) -> tuple[list[Tensor], list[Tensor]]:
    """Their tokens and their labels. Only the repeat has labels, and its first token is given."""
    lengths = torch.randint(SHORTEST_RUN, LONGEST_RUN + 1, (BATCH,), generator=generator).tolist()
    runs = [torch.randint(VOCABULARY, (length,), generator=generator) for length in lengths]
    labels = [torch.cat([run.new_full((len(run) + 1,), IGNORED), run[1:]]) for run in runs]
    return [run.repeat(2) for run in runs], labels


def padded(tokens: list[Tensor], labels: list[Tensor]) -> dict[str, Tensor]:
    """A row for each sequence. The padding comes last, where no labelled token sees it."""
    return {
        "input_ids": pad_sequence(tokens, batch_first=True),
        "labels": pad_sequence(labels, batch_first=True, padding_value=IGNORED),
    }


def packed(tokens: list[Tensor], labels: list[Tensor]) -> dict[str, Tensor]:
    """One row. The offsets keep the sequences apart in the convolution, GDN and attention."""
    return {
        "input_ids": torch.cat(tokens)[None],
        "labels": torch.cat(labels)[None],
        "position_ids": torch.cat([torch.arange(len(x)) for x in tokens])[None],
        "cu_seq_lens_q": torch.tensor([0, *map(len, tokens)]).cumsum(0),
    }


def use_our_kernels(model: Any) -> Any:
    adapter.enable()
    model.set_attn_implementation("flashinfer_like")
    return model


def train(model: Any, batching: Batching, steps: int, dtype: torch.dtype) -> list[float]:
    """Returns each step's loss."""
    optimiser = torch.optim.AdamW(model.parameters(), lr=3e-3)
    generator, losses = torch.Generator().manual_seed(1), []
    for _ in range(steps):
        batch = {name: x.to(model.device) for name, x in batching(*sequences(generator)).items()}
        with torch.autocast(model.device.type, dtype, enabled=dtype != torch.float32):
            loss = model(**batch, use_cache=False).loss
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


def main(steps: int = STEPS, device: str | None = None) -> int:
    """Returns 0 if our run has learnt to remember."""
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    dtype = torch.float32 if device == "cpu" else torch.bfloat16
    sizes: dict[str, Any] = dict.fromkeys(("key_dim", "value_dim", "attention_dim"), HEAD_SIZE)
    warmup(device, dtype, decode=False, training=True, layer=True, **sizes)
    model = build().to(device)

    def run(name: str, model: Any, batching: Batching) -> list[float]:
        start = time.perf_counter()
        losses = train(model, batching, steps, dtype)
        print(f"{name}: {steps} steps in {time.perf_counter() - start:.1f} s", flush=True)
        return losses

    adapter.disable()
    theirs = run("transformers", copy.deepcopy(model), padded)
    ours = run("flashinfer_like", use_our_kernels(model), packed)
    adapter.disable()

    print(f"\nLoss, where guessing gives {CHANCE:.2f}\nstep  transformers  flashinfer_like")
    for step in (*range(0, steps - 1, max(steps // LINES, 1)), steps - 1):
        print(f"{step + 1:4}  {theirs[step]:12.4f}  {ours[step]:15.4f}")
    return int(not ours[-1] < LEARNT)


if __name__ == "__main__":
    sys.exit(main())
