"""Prefills that run at the same time, on threads or as graphs, must give their serial bits."""

from concurrent.futures import ThreadPoolExecutor

import torch

from harness import oracle


def run_on_threads(target, run, problems):
    """`run` takes a problem. On a GPU each thread has a stream of its own."""
    serial = [run(problem) for problem in problems]

    def work(problem):
        stream = torch.cuda.Stream() if target.backend == "cuda" else None
        with torch.cuda.stream(stream):
            rounds = target.pick(20, model=2)
            return [run(problem) for _ in range(rounds)]

    target.synchronize()
    with ThreadPoolExecutor(len(problems)) as threads:
        parallel = list(threads.map(work, problems))
    target.synchronize()
    for results, expected in zip(parallel, serial, strict=True):
        for result in results:
            oracle.assert_same_bits(result, expected)


class Replayer:
    """A graph that takes the next offsets of a list, runs the call and counts wrong bits."""

    def __init__(self, target, problem, variants):
        self._offsets = torch.stack([target.offsets(lengths) for lengths in variants])
        results = [target.results(problem | {"cu_seqlens": row}) for row in self._offsets]
        self._expected = [oracle.bits(torch.stack(part)) for part in zip(*results, strict=True)]
        self._cu_seqlens = problem["cu_seqlens"]
        self._prepared = target.prepare(problem | {"output": None, "output_state": None})
        self.replays = target.tensor([0], torch.int64)
        self.mismatches = target.tensor([0], torch.int64)
        self._step()  # loads torch's own kernels, which is not allowed during capture
        self._stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            self._step()

    def _step(self):
        turn = self.replays % len(self._offsets)
        self._cu_seqlens.copy_(self._offsets.index_select(0, turn)[0])
        for found, expected in zip(self._prepared.run(), self._expected, strict=True):
            self.mismatches += (oracle.bits(found) != expected.index_select(0, turn)).any()
            found.fill_(torch.nan)
        self.replays += 1

    def replay(self):
        with torch.cuda.stream(self._stream):
            self._graph.replay()


def replay_on_two_streams(target, problems, variants, replays):
    """Each of the two problems takes the `variants` of its lengths in turn."""
    replayers = [Replayer(target, problem, variants) for problem in problems]
    target.synchronize()
    for _ in range(replays // 2):
        for replayer in replayers:
            replayer.replay()
    target.synchronize()
    for replayer in replayers:
        assert (int(replayer.replays), int(replayer.mismatches)) == (1 + replays // 2, 0)
