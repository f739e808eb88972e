"""Trains a small Qwen3.5 model on the CPU, with transformers' own functions and with ours.

The task needs memory. Each row is a run of random tokens, and then the same run again. The model
has no attention layer and its convolution sees four tokens, so only the GDN state can tell it what
came next the first time. Both runs start from the same weights and see the same batches:

    python -m examples.train
"""

import copy
import importlib
import math
import sys
import time
from typing import Any

import torch

from flashinfer_like import warmup
from flashinfer_like.integrations import transformers as adapter

VOCABULARY, RUN, BATCH = 64, 16, 32
STEPS, LINES = 400, 20
CHANCE = math.log(VOCABULARY)  # the loss of a model that remembers nothing
LEARNT = CHANCE / 4


def build() -> Any:
    transformers = importlib.import_module("transformers")
    config = transformers.Qwen3_5TextConfig(
        vocab_size=VOCABULARY,
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=1,
        layer_types=["linear_attention"],
        tie_word_embeddings=True,
        linear_num_key_heads=2,
        linear_num_value_heads=4,
        linear_key_head_dim=32,
        linear_value_head_dim=32,
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    # As initialised, a head forgets within a few tokens.
    rates = torch.linspace(-6, -3, config.linear_num_value_heads)
    model.model.layers[0].linear_attn.A_log.data = rates
    return model.train()


def train(model: Any, steps: int) -> list[float]:
    """Returns each step's loss on the repeated run, whose first token is given."""
    optimiser = torch.optim.AdamW(model.parameters(), lr=3e-3)
    generator, losses = torch.Generator().manual_seed(1), []
    for _ in range(steps):
        tokens = torch.randint(VOCABULARY, (BATCH, RUN), generator=generator).repeat(1, 2)
        labels = tokens.clone()
        labels[:, : RUN + 1] = -100
        loss = model(tokens, labels=labels, use_cache=False).loss
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


def main(steps: int = STEPS) -> int:
    """Returns 0 if our run has learnt to remember."""
    model, curves = build(), []
    warmup("cpu", torch.float32, decode=False, training=True)
    for name, switch in ("transformers", adapter.disable), ("flashinfer_like", adapter.enable):
        switch()
        start = time.perf_counter()
        curves.append(train(copy.deepcopy(model), steps))
        print(f"{name}: {steps} steps in {time.perf_counter() - start:.1f} s", flush=True)
    adapter.disable()

    print(f"\nLoss, where guessing gives {CHANCE:.2f}\nstep  transformers  flashinfer_like")
    theirs, ours = curves
    for step in (*range(0, steps - 1, max(steps // LINES, 1)), steps - 1):
        print(f"{step + 1:4}  {theirs[step]:12.4f}  {ours[step]:15.4f}")
    return int(not ours[-1] < LEARNT)


if __name__ == "__main__":
    sys.exit(main())
