"""A small engine around one GDN layer: chunked prefill, a prefix cache and speculative decoding.

The layer is a convolution, the delta rule and a gated norm. Its two states lie in two pools under
one slot number, and no state is ever copied. It runs on a supported GPU, else on the CPU, and
checks every request against one plain pass in float64:

    python -m examples.engine_loop
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from flashinfer_like import (
    causal_conv1d,
    chunk_gated_delta_rule,
    gated_delta_rule_mtp,
    gated_rms_norm,
    reference,
)
from flashinfer_like.conv import reference as conv_reference
from flashinfer_like.norm import reference as norm_reference

VOCABULARY, KEY_HEADS, HEADS, SIZE, TAPS = 3, 1, 2, 128, 4
WIDTHS = [KEY_HEADS * SIZE, KEY_HEADS * SIZE, HEADS * SIZE]  # of q, k and v
TOKEN_BUDGET = 200  # prompt tokens in one step
BLOCK = 128  # states are cached at the multiples of this position
DRAFTS = 3
SLOTS = 12
TOLERANCE = 1e-2


class Model:
    """Stands for the projections: each token's inputs come from a table."""

    def __init__(self, device: torch.device) -> None:
        self.table = torch.randn(VOCABULARY, 1024, dtype=torch.bfloat16).to(device)
        self.filters = torch.randn(sum(WIDTHS), TAPS).to(device)
        self.norm_weight = torch.randn(SIZE).to(device)
        self.A_log = torch.linspace(-7, -3, HEADS, device=device)
        self.dt_bias = torch.zeros(HEADS, device=device)

    def project(self, tokens: list[int]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The convolution's input, the norm's gate and two raw gates, as views of one buffer."""
        widths = [sum(WIDTHS), HEADS * SIZE, HEADS, HEADS]
        x, gate, a, b = self.table[tokens][:, : sum(widths)].split(widths, dim=1)
        return x, gate.unflatten(1, (HEADS, SIZE)), a, b

    def fused_options(self) -> dict[str, Any]:
        """With these, the layer's small operations happen inside the prefill kernel."""
        flags = ("use_qk_l2norm_in_kernel", "use_gate_in_kernel", "beta_is_logit")
        return dict.fromkeys(flags, True) | {"A_log": self.A_log, "dt_bias": self.dt_bias}


def split_heads(mixed: Any) -> tuple[Tensor, Tensor, Tensor]:
    q, k, v = (x.unflatten(1, (-1, SIZE)) for x in mixed.split(WIDTHS, dim=1))
    return q, k, v


def text(length: int) -> list[int]:
    return torch.randint(VOCABULARY, (length,)).tolist()


def sample(rows: Tensor) -> Tensor:
    return rows[..., 0, :VOCABULARY].argmax(-1)


@dataclass
class Request:
    tokens: list[int]  # the prompt, and then what is generated
    final_length: int
    slot: int = -1  # where its state is written
    read_slot: int = -1  # where its state is now; -1 reads zeros
    reused: int = 0  # tokens that the prefix cache spared it
    seen: int = 0  # tokens in its state
    outputs: list[Tensor] = field(default_factory=list)


class Engine:
    def __init__(self, model: Model) -> None:
        self.model = model
        # A slot is never read before it is written, so the pools need no clearing.
        self.pool = torch.full((SLOTS, HEADS, SIZE, SIZE), torch.nan, device=model.table.device)
        self.windows = model.table.new_full((SLOTS, sum(WIDTHS), TAPS - 1), torch.nan)
        self.free = list(range(SLOTS))
        self.prefixes: dict[tuple[int, ...], int] = {}
        self.prefilling: list[Request] = []
        self.decoding: list[Request] = []

    def admit(self, request: Request) -> None:
        request.slot = self.free.pop()
        # The last token always runs, since its output picks the next.
        for end in range(BLOCK, len(request.tokens), BLOCK):
            if (slot := self.prefixes.get(tuple(request.tokens[:end]))) is not None:
                request.read_slot, request.seen, request.reused = slot, end, end
        self.prefilling.append(request)

    def step(self) -> None:
        decodes, chunks, budget = self.decoding, [], TOKEN_BUDGET
        for request in self.prefilling:
            if length := min(budget, len(request.tokens) - request.seen):
                chunks.append((request, length))
                budget -= length
        print(f"prefill {[length for _, length in chunks]}, decode {len(decodes)}")
        if decodes:
            self._decode(decodes)
        if chunks:
            self._prefill(chunks)

        ready = decodes + [r for r in self.prefilling if r.seen == len(r.tokens)]
        self.prefilling = [r for r in self.prefilling if r.seen < len(r.tokens)]
        self.decoding = []
        for request in ready:
            request.tokens.append(int(sample(request.outputs[-1][-1])))
            if len(request.tokens) < request.final_length:
                self.decoding.append(request)
            else:
                self.free.append(request.slot)

    def _prefill(self, chunks: list[tuple[Request, int]]) -> None:
        requests, lengths = [r for r, _ in chunks], [length for _, length in chunks]
        tokens = [t for r, length in chunks for t in r.tokens[r.seen : r.seen + length]]
        checkpoints = [self._checkpoint_slots(r, length) for r, length in chunks]
        # One set of index tensors serves both steps.
        tables: dict[str, Any] = {
            "cu_seqlens": self._indices([0, *accumulate(lengths)]),
            # A request may read a cached slot, which others share, and writes its own.
            "state_indices": self._indices([r.read_slot for r in requests]),
            "output_state_indices": self._indices([r.slot for r in requests]),
            # prefix_lens keeps the checkpoints on the grid, wherever the budget cut a prompt.
            "checkpoint_every_n_tokens": BLOCK,
            "prefix_lens": self._indices([r.seen for r in requests]),
            "checkpoint_cu_starts": self._indices([0, *accumulate(map(len, checkpoints))]),
            "checkpoint_state_indices": self._indices([s for row in checkpoints for s in row]),
        }

        def in_pool(pool: Tensor) -> dict[str, Any]:
            return tables | dict.fromkeys(
                ("initial_state", "output_state", "state_checkpoints"), pool
            )

        x, gate, a, b = self.model.project(tokens)
        mixed = causal_conv1d(x, self.model.filters, **in_pool(self.windows))
        options = in_pool(self.pool) | self.model.fused_options()
        output: Any = chunk_gated_delta_rule(*split_heads(mixed), a, b, **options)
        self._record(requests, gated_rms_norm(output, gate, self.model.norm_weight).split(lengths))

    def _checkpoint_slots(self, request: Request, length: int) -> list[int]:
        """A slot for each block that this chunk completes, or -1 to skip it."""
        slots = []
        for end in range(request.seen // BLOCK * BLOCK + BLOCK, request.seen + length + 1, BLOCK):
            prefix = tuple(request.tokens[:end])
            wanted = prefix not in self.prefixes and len(self.prefixes) < SLOTS // 2
            slots.append(self.prefixes.setdefault(prefix, self.free.pop()) if wanted else -1)
        return slots

    def _decode(self, requests: list[Request]) -> None:
        """Verify drafts with no state written, and then commit those that the model agrees with."""
        model, size = self.model, (len(requests), 1 + DRAFTS)
        drafts = [
            text(DRAFTS) for _ in requests
        ]  # With so few words, a blind guess is often right.
        tokens = [t for r, own in zip(requests, drafts, strict=True) for t in [r.tokens[-1], *own]]
        x, gate, a, b = model.project(tokens)
        offsets = self._indices(range(0, len(tokens) + 1, size[1]))
        slots = self._indices([r.slot for r in requests])

        def convolve(**more: Any) -> Any:
            given: dict[str, Any] = {"initial_state": self.windows, "state_indices": slots}
            return causal_conv1d(x, model.filters, cu_seqlens=offsets, **given, **more)

        q, k, v, a, b = (rows.unflatten(0, size) for rows in (*split_heads(convolve()), a, b))
        step = (q, k, v, self.pool, slots, model.A_log, a, model.dt_bias, b)
        output, _ = gated_delta_rule_mtp(*step, disable_state_update=True)
        output = gated_rms_norm(output, gate.unflatten(0, size), model.norm_weight)

        # The counts stay on the device until both states have been committed.
        agrees = sample(output[:, :-1]) == self._indices(tokens).view(size)[:, 1:]
        counts = 1 + agrees.cumprod(1).sum(1)
        convolve(output_state=self.windows, token_counts=counts)
        gated_delta_rule_mtp(*step, token_counts=counts, return_output=False)

        taken = counts.tolist()
        print(f"accepted {[count - 1 for count in taken]} of {DRAFTS} drafts")
        for request, own, count in zip(requests, drafts, taken, strict=True):
            request.tokens += own[: count - 1]
        self._record(requests, [rows[:n] for rows, n in zip(output, taken, strict=True)])

    def _record(self, requests: list[Request], outputs: Sequence[Tensor]) -> None:
        for request, rows in zip(requests, outputs, strict=True):
            request.outputs.append(rows)
            request.seen += len(rows)
            request.read_slot = request.slot

    def _indices(self, values: Sequence[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.int32, device=self.pool.device)


def error_of(request: Request, model: Model) -> float:
    """The worst step's distance from one float64 pass over the whole request."""
    x, gate, a, b = model.project(request.tokens[:-1])
    mixed, _ = conv_reference.causal_conv1d(x, model.filters)
    q, k, v = split_heads(mixed.to(x.dtype))
    output, _ = reference.gated_delta_rule(q, k, v, a, b, **model.fused_options())
    expected = norm_reference.gated_rms_norm(output, gate, model.norm_weight)
    steps = expected[request.reused :].split([len(rows) for rows in request.outputs])
    errors = map(reference.relative_error, request.outputs, steps)
    return float(torch.tensor(list(errors)).max())


def main(device: torch.device) -> int:
    torch.manual_seed(0)
    model = Model(device)
    engine = Engine(model)

    shared = text(270)
    prompts = [text(37), shared + text(30), text(1), shared + text(55), shared[:140] + text(9)]
    requests = [Request(prompt, final_length=len(prompt) + 12) for prompt in prompts]
    for arrivals in (requests[:3], [], requests[3:]):
        for request in arrivals:
            engine.admit(request)
        engine.step()
    while engine.prefilling or engine.decoding:
        engine.step()

    errors = [error_of(request, model) for request in requests]
    for request, error in zip(requests, errors, strict=True):
        print(f"{len(request.tokens)} tokens, {request.reused} from the cache, error {error:.1e}")
    return 0 if all(error < TOLERANCE for error in errors) else 1


if __name__ == "__main__":
    on_gpu = torch.cuda.is_available() and torch.cuda.get_device_capability() >= (8, 0)
    sys.exit(main(torch.device("cuda" if on_gpu else "cpu")))
