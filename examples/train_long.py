"""Trains a small GDN layer on one long sequence that is split among the ranks.

    torchrun --nproc-per-node 4 examples/train_long.py

Each rank holds only its slice of the tokens, and DDP averages the gradients. The first rank then
trains the same layer alone on the whole sequence, and prints both losses. It uses NCCL and bf16 if
each process can have a GPU, and otherwise gloo and the CPU.
"""

import copy
import os
import sys
from pathlib import Path
from types import ModuleType

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import flashinfer_like
from flashinfer_like import distributed

VOCABULARY, WIDTH, HEADS, HEAD_SIZE = 32, 64, 2, 32
RANK_TOKENS, PERIOD, STEPS = 512, 24, 20


class Layer(nn.Module):
    """Predicts the next token. `kernels` is flashinfer_like, or its distributed module."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.project = nn.Linear(WIDTH, 3 * HEADS * HEAD_SIZE + 2 * HEADS)
        self.filter = nn.Parameter(torch.randn(3 * HEADS * HEAD_SIZE, 4) / 2)
        # The first head remembers for thousands of tokens, and so across the ranks.
        self.A_log = nn.Parameter(torch.linspace(-8, -2, HEADS))
        self.dt_bias = nn.Parameter(torch.zeros(HEADS))
        self.predict = nn.Linear(HEADS * HEAD_SIZE, VOCABULARY)

    def forward(self, tokens: Tensor, kernels: ModuleType) -> Tensor:
        rows, g, beta = self.project(self.embed(tokens)).split([len(self.filter), HEADS, HEADS], 1)
        mixed = kernels.causal_conv1d(rows, self.filter)
        q, k, v = mixed.unflatten(1, (3, HEADS, HEAD_SIZE)).unbind(1)
        output = kernels.chunk_gated_delta_rule(
            q, k, v, g, beta, use_qk_l2norm_in_kernel=True, beta_is_logit=True,
            use_gate_in_kernel=True, A_log=self.A_log, dt_bias=self.dt_bias,
        )  # fmt: skip
        # With a tiny eps, rows near zero would magnify bf16's rounding until the two runs part.
        normed = nn.functional.rms_norm(output, [HEAD_SIZE], eps=1e-3)
        logits: Tensor = self.predict(normed.flatten(1))
        return logits


def train(model: nn.Module, kernels: ModuleType, tokens: Tensor, labels: Tensor) -> Tensor:
    """The mean loss of these tokens at each step."""
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.2), []
    for _ in range(STEPS):
        with torch.autocast(tokens.device.type, torch.bfloat16, enabled=tokens.is_cuda):
            loss = nn.functional.cross_entropy(model(tokens, kernels), labels)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses)


def compare(device: torch.device) -> bool:
    """Returns whether the losses agree. Only the first rank can tell."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    model, pattern = Layer().to(device), torch.randint(VOCABULARY, (PERIOD,))
    text = pattern[torch.arange(ranks * RANK_TOKENS + 1) % PERIOD].to(device)
    own = text[rank * RANK_TOKENS :][: RANK_TOKENS + 1]

    together = train(DistributedDataParallel(copy.deepcopy(model)), distributed, own[:-1], own[1:])
    dist.all_reduce(together)
    together /= ranks
    if rank > 0:
        return True
    alone = train(model, flashinfer_like, text[:-1], text[1:])
    print(f"{ranks * RANK_TOKENS} tokens on {device.type}\nstep  {ranks:2} ranks  one process")
    for step, losses in enumerate(zip(together, alone, strict=True), 1):
        print("{:4}  {:8.5f}  {:11.5f}".format(step, *losses))
    return torch.allclose(together, alone, atol=0, rtol=2e-2 if device.type == "cuda" else 1e-4)


def main() -> int:
    if "LOCAL_RANK" not in os.environ:
        sys.exit("Start this with torchrun --nproc-per-node 4 examples/train_long.py")
    device = torch.device("cpu")
    if torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"]):
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        return int(not compare(device))
    finally:
        dist.destroy_process_group()


if __name__ == "__main__":
    sys.exit(main())
