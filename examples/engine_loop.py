"""A small engine around one GDN layer: ragged chunked prefill, a prefix cache and decode.

All three share one pool of states, and no state is ever copied. It runs on a supported GPU,
else on the CPU, and checks every request against the float64 reference:

    python -m examples.engine_loop
"""

import sys
from dataclasses import dataclass, field
from itertools import accumulate

import torch
from torch import Tensor

from flashinfer_like import chunk_gated_delta_rule, reference
from flashinfer_like.gdn_decode import gated_delta_rule_decode_pretranspose

VOCABULARY, KEY_HEADS, HEADS, SIZE = 64, 1, 2, 128
TOKEN_BUDGET = 200  # prompt tokens in one step
BLOCK = 128  # states are cached at the multiples of this position
SLOTS = 12
TOLERANCE = 1e-2


class Model:
    """Stands for the projections: each token's q, k, v and raw gates come from a table."""

    def __init__(self, device: torch.device) -> None:
        self.widths = [KEY_HEADS * SIZE, KEY_HEADS * SIZE, HEADS * SIZE, HEADS, HEADS]
        self.table = torch.randn(VOCABULARY, 1024, dtype=torch.bfloat16, device=device)
        self.A_log = torch.linspace(-7, -3, HEADS, device=device)
        self.dt_bias = torch.zeros(HEADS, device=device)

    def project(self, tokens: list[int]) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """Views of one buffer, which the kernels read in place."""
        q, k, v, a, b = self.table[tokens][:, : sum(self.widths)].split(self.widths, dim=1)
        q, k, v = (x.unflatten(1, (-1, SIZE)) for x in (q, k, v))
        return q, k, v, a, b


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
        # A slot is never read before it is written, so the pool needs no clearing.
        self.pool = torch.full((SLOTS, HEADS, SIZE, SIZE), torch.nan, device=model.table.device)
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
            request.tokens.append(int(request.outputs[-1][-1, 0, :VOCABULARY].argmax()))
            if len(request.tokens) < request.final_length:
                self.decoding.append(request)
            else:
                self.free.append(request.slot)

    def _prefill(self, chunks: list[tuple[Request, int]]) -> None:
        requests, lengths = [r for r, _ in chunks], [length for _, length in chunks]
        tokens = [t for r, length in chunks for t in r.tokens[r.seen : r.seen + length]]
        checkpoints = [self._checkpoint_slots(r, length) for r, length in chunks]
        output = chunk_gated_delta_rule(
            *self.model.project(tokens),
            cu_seqlens=self._indices([0, *accumulate(lengths)]),
            max_seqlen=max(lengths),
            # The layer's small operations happen inside the kernel.
            use_qk_l2norm_in_kernel=True,
            use_gate_in_kernel=True,
            A_log=self.model.A_log,
            dt_bias=self.model.dt_bias,
            beta_is_logit=True,
            # A request may read a cached slot, which others share, and writes its own.
            initial_state=self.pool,
            output_state=self.pool,
            state_indices=self._indices([r.read_slot for r in requests]),
            output_state_indices=self._indices([r.slot for r in requests]),
            # prefix_lens keeps the checkpoints on the grid, wherever the budget cut a prompt.
            state_checkpoints=self.pool,
            checkpoint_every_n_tokens=BLOCK,
            prefix_lens=self._indices([r.seen for r in requests]),
            checkpoint_cu_starts=self._indices([0, *accumulate(map(len, checkpoints))]),
            checkpoint_state_indices=self._indices([s for slots in checkpoints for s in slots]),
        )
        assert isinstance(output, Tensor)
        self._record(requests, output.split(lengths))

    def _checkpoint_slots(self, request: Request, length: int) -> list[int]:
        """A slot for each block that this chunk completes, or -1 to skip it."""
        slots = []
        for end in range(request.seen // BLOCK * BLOCK + BLOCK, request.seen + length + 1, BLOCK):
            prefix = tuple(request.tokens[:end])
            wanted = prefix not in self.prefixes and len(self.prefixes) < SLOTS // 2
            slots.append(self.prefixes.setdefault(prefix, self.free.pop()) if wanted else -1)
        return slots

    def _decode(self, requests: list[Request]) -> None:
        q, k, v, a, b = (x[:, None] for x in self.model.project([r.tokens[-1] for r in requests]))
        output, _ = gated_delta_rule_decode_pretranspose(
            q,
            k,
            v,
            state=None,
            A_log=self.model.A_log,
            a=a,
            dt_bias=self.model.dt_bias,
            b=b,
            initial_state=self.pool,
            initial_state_indices=self._indices([r.slot for r in requests]),
        )
        self._record(requests, output.unbind())

    def _record(self, requests: list[Request], outputs: tuple[Tensor, ...]) -> None:
        for request, rows in zip(requests, outputs, strict=True):
            request.outputs.append(rows)
            request.seen += len(rows)
            request.read_slot = request.slot

    def _indices(self, values: list[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.int32, device=self.pool.device)


def error_of(request: Request, model: Model) -> float:
    """The worst step's distance from one float64 pass over the whole request."""
    expected, _ = reference.gated_delta_rule(
        *model.project(request.tokens[:-1]),
        use_qk_l2norm_in_kernel=True,
        use_gate_in_kernel=True,
        A_log=model.A_log,
        dt_bias=model.dt_bias,
        beta_is_logit=True,
    )
    steps = expected[request.reused :].split([len(rows) for rows in request.outputs])
    errors = map(reference.relative_error, request.outputs, steps)
    return float(torch.tensor(list(errors)).max())


def main(device: torch.device) -> int:
    torch.manual_seed(0)
    model = Model(device)
    engine = Engine(model)

    def text(length: int) -> list[int]:
        return torch.randint(VOCABULARY, (length,)).tolist()

    shared = text(270)
    prompts = [text(37), shared + text(30), text(1), shared + text(55), shared[:140] + text(9)]
    requests = [Request(prompt, final_length=len(prompt) + 4) for prompt in prompts]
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
