"""Sends one problem with per-channel gates down every route, since its reference is slow."""

import functools

from flashinfer_like import recurrent_kda
from harness import kda, oracle
from harness.targets import DirtyMemory


def pose(target, rule, lengths, gates="slow", heads=None, **options):
    """Slow gates leave each head some channels that remember, and strong ones leave none.

    With "both", every second head is strong. Only a GPU gets the usual head size.
    """
    heads = heads or target.pick(2, model=1 + (gates == "both"))
    options.setdefault("sizes", target.pick((128, 128), cpu=(16, 24), model=(64, 64)))
    problem = target.problem(rule, lengths, (heads, heads), **options)
    strong = problem["g"][
        :, {"slow": slice(0), "strong": slice(None), "both": slice(1, None, 2)}[gates]
    ]
    strong.copy_(-5 * target.normal(*strong.shape).sigmoid())
    return problem


def prefill_routes(target, segment=64):
    """The keywords of each route. The CPU has one, and the model has too few SMs for "auto"."""
    cuts = [{"use_cp": True}, {"use_cp": True, "_cp_chunk_len": segment}]
    return target.pick([{}, {"use_cp": "auto"}, *cuts], cpu=[{}], model=[{}, *cuts])


def token_by_token(problem):
    """A problem of `chunk_kda` that has no slots, run by the step kernel of `recurrent_kda`."""
    offsets, output, final = (problem[name] for name in ("cu_seqlens", "output", "output_state"))
    with DirtyMemory():
        made, states = recurrent_kda(
            *(problem[name][None] for name in oracle.PER_TOKEN),
            initial_state=problem["initial_state"].clone(),
            output_final_state=True,
            use_qk_l2norm_in_kernel=problem.get("use_qk_l2norm_in_kernel", False),
            cu_seqlens=offsets,
            output=None if output is None else output[None],
            token_counts=offsets.diff(),  # Or it would be a prefill.
        )
    if final is not None:
        written = offsets.diff() > 0
        final[written] = states[written]
    return made[0] if output is None else output, states if final is None else final


def routes(target, problem, segment=64):
    """Yields a function of a problem for each route. The step kernel is too slow on the model."""
    for route in prefill_routes(target, segment):
        print("route:", route)
        yield functools.partial(_prefill, target, route)
    if target.backend != "model" and not problem.keys() & {"w", "state_indices"}:
        print("route: recurrent_kda")
        yield token_by_token


def _prefill(target, route, problem):
    return target.call(problem | route)


def results(run, problem):
    """The output and the final states, in buffers of their own."""
    return run(problem | {"output": None, "output_state": None})


def verify(target, problem, variants=({},), solve=kda.solve):
    """As `target.verify`, on each route with each of some options that change no result."""
    expectation = oracle.Expectation(problem, target.tolerance(problem["q"].dtype), solve)
    written = [oracle.storage(problem[name]) for name in ("output", "output_state")]
    before = [buffer.clone() for buffer in written]
    for run in routes(target, problem):
        for variant in variants:
            for buffer, contents in zip(written, before, strict=True):
                buffer.copy_(contents)
            expectation.check(run(problem | variant))
