"""Real processes in one gloo group on the loopback interface, which run what a test sends them."""

import datetime
import io
import multiprocessing
import os
import traceback
from multiprocessing import connection

import torch
import torch.distributed as dist

from flashinfer_like import distributed
from harness.calls import as_tuple
from harness.targets import DirtyMemory, Target, leave_the_quick_path

PATIENCE = 180  # seconds; it covers a cold compile
# By its size, the members of a group. The largest is the default one.
MEMBERS = {1: [2], 2: [1, 3], 3: [0, 1, 3], 4: [0, 1, 2, 3]}
PER_TOKEN = ("q", "k", "v", "g", "beta", "w", "x", "output")


def _send(pipe, value):
    """By value: torch's own pickling between processes would share the tensors' memory."""
    torch.save(value, buffer := io.BytesIO())
    pipe.send_bytes(buffer.getvalue())


def _receive(pipe):
    return torch.load(io.BytesIO(pipe.recv_bytes()), weights_only=False)


def _serve(rank, size, store, environment, pipe):
    os.environ.update(environment, GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    torch.set_num_threads(1)
    timeout = datetime.timedelta(seconds=PATIENCE)
    store = dist.FileStore(store, size)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=timeout)
    groups = {n: dist.new_group(members) for n, members in MEMBERS.items() if n < size == 4}
    while True:
        count, target, function, arguments = _receive(pipe)
        try:
            with Target(target, rank).installed() if target != "model" else _model(rank):
                _send(pipe, (function(groups.get(count), *arguments), None))
        except Exception:
            _send(pipe, (None, traceback.format_exc()))


def _model(seed):
    import host_model

    return host_model.installed(sm_count=4, seed=seed)


def own_rows(group, rows):
    return rows.unflatten(0, (dist.get_world_size(group), -1))[dist.get_rank(group)]


def own_part(group, problem):
    """A rank's keywords. Those that require grad are leaves."""
    part = dict(problem)
    for name, x in problem.items():
        if torch.is_tensor(x):
            own = own_rows(group, x) if name in PER_TOKEN else x
            part[name] = own.detach().requires_grad_(x.requires_grad)
    return part


def function_for(problem):
    if "x" in problem:
        return distributed.causal_conv1d
    return distributed.chunk_kda if "lower_bound" in problem else distributed.chunk_gated_delta_rule


def step(group, problem, grads):
    leave_the_quick_path()
    with DirtyMemory():
        return step_with(lambda **x: function_for(x)(**x, group=group), group, problem, grads)


def step_with(function, group, problem, grads):
    """A rank's results, or with `grads` its gradients. Only one rank uses the final states."""
    part = own_part(group, problem)
    with torch.set_grad_enabled(grads is not None):
        results = as_tuple(function(**part))
    if grads is None:
        return results, None
    used = len(results) if dist.get_rank(group) == dist.get_world_size(group) // 2 else 1
    torch.autograd.backward(results[:used], [own_rows(group, grads[0]), *grads[1:used]])
    return None, {name: x.grad for name, x in part.items() if torch.is_tensor(x)}


class Ranks:
    """`run(count, function, ...)` calls `function(group, ...)` on each member of a group."""

    def __init__(self, folder, size=4):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["harness.ranks", "torch._dynamo.backends.debugging"])
        self._pipes, self.processes = [], []
        for rank in range(size):
            ours, theirs = context.Pipe()
            arguments = (rank, size, str(folder / "store"), dict(os.environ), theirs)
            self.processes.append(context.Process(target=_serve, args=arguments, daemon=True))
            self.processes[-1].start()
            theirs.close()
            self._pipes.append(ours)
        self.broken = False

    def close(self):
        for process in self.processes:
            process.kill()
            process.join()

    def run(self, count, function, *arguments, target="cpu"):
        """The results, in the order of the group's ranks. A rank that has died gives EOFError."""
        members = MEMBERS[count] if len(self._pipes) == 4 else range(count)
        pipes, results, self.broken = [self._pipes[member] for member in members], {}, True
        for pipe in pipes:
            _send(pipe, (count, target, function, arguments))
        while waiting := [pipe for pipe in pipes if pipe not in results]:
            ready = connection.wait(waiting, PATIENCE)
            assert ready, f"{len(waiting)} of {count} ranks do not answer"
            try:
                results[ready[0]], failure = _receive(ready[0])
            except EOFError as error:
                results[ready[0]], failure = error, None
            assert failure is None, f"on rank {pipes.index(ready[0])}:\n{failure}"
        self.broken = False
        return [results[pipe] for pipe in pipes]

    def joined(self, count, target="cpu", step=step):
        """A differentiable function of a whole problem, which the ranks compute between them."""

        def run(problem, grads):
            return self.run(count, step, problem, grads, target=target)

        def function(**problem):
            names = [n for n, x in problem.items() if torch.is_tensor(x) and x.requires_grad]
            results = _Joined.apply(run, problem, names, *(problem[name] for name in names))
            return results if len(results) > 1 else results[0]

        return function


class _Joined(torch.autograd.Function):
    @staticmethod
    def forward(ctx, run, problem, names, *_):
        ctx.given = run, problem, names
        by_rank = [results for results, _ in run(problem, None)]
        outputs, *states = zip(*by_rank, strict=True)
        for state in states[0] if states else ():
            torch.testing.assert_close(state, states[0][0], rtol=0, atol=0, equal_nan=True)
        return torch.cat(outputs), *(state[0] for state in states)

    @staticmethod
    def backward(ctx, *grads):
        run, problem, names = ctx.given
        by_rank = [found for _, found in run(problem, grads)]
        joined = [[found[name] for found in by_rank] for name in names]
        return None, None, None, *(
            torch.cat(parts) if name in PER_TOKEN else sum(part.double() for part in parts)
            for name, parts in zip(names, joined, strict=True)
        )  # fmt: skip
