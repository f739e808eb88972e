"""Where a test's kernels run, and the tensors that it makes there."""

import contextlib
import functools
import threading
from itertools import accumulate

import pytest
import torch

import host_model
from flashinfer_like._core import runtime
from flashinfer_like._core.boundary import is_traced
from harness import old_card, oracle

# For what happens above the kernel, where the route makes no difference.
EVERY_BACKEND = ("cpu", "model", "cuda")

DTYPES = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "fp16"])
_MARKS = {"cpu": (), "model": pytest.mark.host_model, "cuda": pytest.mark.cuda}


def parameters(*names):
    return [pytest.param(name, marks=_MARKS[name.partition("-")[0]]) for name in names]


def on(*names):
    """Run a test on these targets alone."""
    return pytest.mark.parametrize("target", parameters(*names), indirect=True)


def poison(tensor):
    """Set every bit: a NaN in each float format, and one that arithmetic does not produce."""
    oracle.storage(tensor).fill_(0xFF)
    return tensor


def intercepted(spy):
    """Inside, each launch becomes `spy(launch, *arguments)`, and no call takes the quick path."""
    real = runtime.launcher
    return runtime.steered(lambda *module: functools.partial(spy, real(*module)))


@contextlib.contextmanager
def recorded_launches():
    """Gives a list that gains the arguments of each launch."""
    launches = []

    def record(launch, *arguments):
        launches.append(arguments)
        launch(*arguments)

    with intercepted(record):
        yield launches


@contextlib.contextmanager
def recorded_modules():
    """Gives a set that gains the (module, variant, arch) of each call."""
    real, modules = runtime.launcher, set()
    with runtime.steered(lambda *module: modules.add(module) or real(*module)):
        yield modules


def position(signature, name):
    """Where a launcher takes this tensor."""
    return [tensor.name for tensor in (*signature.tensors, signature.workspace) if tensor].index(
        name
    )


def unit(rows):
    return torch.nn.functional.normalize(rows.float(), dim=-1).to(rows.dtype)


class DirtyMemory:
    """Poisons what the library allocates, which might otherwise hold an earlier right answer.

    It replaces `Tensor.new_empty` in the whole process. A torch function mode would be off inside
    `autograd.grad` and inside an operator, and a dispatch mode would change the call's path.
    """

    _lock, _users = threading.Lock(), 0

    def __enter__(self):
        with self._lock:
            if not DirtyMemory._users:
                DirtyMemory._real = real = torch.Tensor.new_empty
                torch.Tensor.new_empty = _dirtied(real)
            DirtyMemory._users += 1

    def __exit__(self, *error):
        with self._lock:
            DirtyMemory._users -= 1
            if not DirtyMemory._users:
                torch.Tensor.new_empty = DirtyMemory._real


def leave_the_quick_path():
    """A repeated call allocates its workspace natively, where DirtyMemory cannot see."""
    runtime.forget()


def _dirtied(allocate):
    def new_empty(*arguments, **options):
        made = allocate(*arguments, **options)
        has_memory = not is_traced() and type(made) is torch.Tensor and made.numel()
        return poison(made) if has_memory else made

    return new_empty


def repeats(count):
    """Turns for a repeated call. On the quick path its workspace may hold the last launch's flags,
    but also its right states, which would hide a race. So every other turn leaves that path."""
    for turn in range(count):
        if turn % 2:
            runtime.forget()
        yield turn


class Target:
    """A backend, then words that choose among its kernels: "model-portable-old-cut".

    Each family's subclass poses its problems and checks their results.
    """

    NAMES = EVERY_BACKEND  # where a test runs unless it says otherwise
    # The seed picks the model's SM count from these, and its architecture for an "old" target.
    PROCESSORS = (1, 2)
    OLD_ARCHS = ("sm_86",)

    def __init__(self, name, seed):
        self.backend, *self.words = name.split("-")
        self.old = "old" in self.words
        self.device = torch.device("cuda" if self.backend == "cuda" else "cpu")
        self._first_seed = seed
        self.seed(seed)

    @contextlib.contextmanager
    def installed(self):
        """Inside, calls run on this target."""
        seed, place = self._first_seed, contextlib.nullcontext()
        if self.backend == "model":
            sm_count = self.PROCESSORS[seed % len(self.PROCESSORS)]
            arch = self.OLD_ARCHS[seed // 4 % len(self.OLD_ARCHS)] if self.old else "sm_90a"
            print(f"host model: {arch}, {sm_count} SMs, seed {seed}")
            place = host_model.installed(sm_count=sm_count, seed=seed, arch=arch)
        elif self.old:
            place = old_card.installed()
        with place:
            yield

    def seed(self, seed):
        self._generator = torch.Generator(self.device).manual_seed(seed)

    def pick(self, default, **by_backend):
        """A size for this backend: the model is slow, and a GPU takes a lot to fill."""
        return by_backend.get(self.backend, default)

    def synchronize(self):
        if self.backend == "cuda":
            torch.cuda.synchronize()

    def normal(self, *shape, dtype=torch.float32):
        return torch.randn(shape, dtype=dtype, device=self.device, generator=self._generator)

    def uniform(self, *shape):
        return torch.rand(shape, device=self.device, generator=self._generator)

    def tensor(self, values, dtype=torch.int32):
        return torch.tensor(values, dtype=dtype, device=self.device)

    def offsets(self, lengths):
        return self.tensor([0, *accumulate(lengths)])

    def blank(self, *shape, dtype=torch.float32):
        """A poisoned buffer with canaries of two rows before and after it."""
        buffer = torch.empty((shape[0] + 4, *shape[1:]), dtype=dtype, device=self.device)
        return poison(buffer)[2:-2]

    def slots_and_checkpoints(self, tokens, pool):
        """Each sequence has three slots of the pool: to read, to write, and for a checkpoint."""
        sequences, entries = len(pool) // 3, tokens // 64 + 1
        slots = self.tensor(range(3 * sequences)).view(sequences, 3)
        table = self.tensor([[-1] * entries] * sequences).view(sequences, entries)
        table[:, 0] = slots[:, 2]
        return dict.fromkeys(("initial_state", "output_state", "state_checkpoints"), pool) | {
            "state_indices": slots[:, 0],
            "output_state_indices": slots[:, 1],
            "has_initial_state": slots[:, 0] != 3,
            "checkpoint_every_n_tokens": 64,
            "checkpoint_cu_starts": self.offsets([entries] * sequences),
            "checkpoint_state_indices": table.flatten(),
            "prefix_lens": 13 * slots[:, 1],
        }
