"""Seeded random calls: any lengths with any mix of options, and indices that are garbage."""

import torch
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st

STATE_DTYPES = st.sampled_from([torch.float32, torch.bfloat16, torch.float16, torch.float8_e4m3fn])
HEAD_SIZES = st.sampled_from(range(32, 257, 32))
FAR = st.sampled_from([-(2**63), -(2**31), 2**31 - 1, 2**31, 2**32, 2**32 + 64, 2**63 - 1])


def search(target, check):
    """Shrinking is left out on a GPU, where a fault makes every later call fail too."""
    phases = [Phase.generate] if target.backend == "cuda" else [Phase.generate, Phase.shrink]

    @seed(int(2**24 * target.uniform()))
    @settings(
        max_examples=target.pick(40, cuda=15, model=12 if target.portable else 40), phases=phases
    )
    @given(data=st.data(), values=st.integers(0, 2**31))
    def run(data, values):
        target.seed(values)
        check(target, data.draw)

    run()


def draw_problem(target, draw):
    longest = target.pick(260, model=700, cuda=2500)
    near_an_edge = st.builds(
        lambda chunks, offset: 64 * chunks + offset,
        st.integers(1, longest // 64),
        st.integers(-1, 1),
    )
    length = st.integers(0, 3) | near_an_edge | st.integers(0, longest)
    lengths = draw(st.lists(length, min_size=1, max_size=target.pick(4, cuda=12)))
    heads = [(1, 1), (1, 2), (2, 1), (1, 3), *target.pick([], cuda=[(4, 8), (16, 48), (12, 4)])]
    return lengths, target.problem(
        lengths,
        draw(st.sampled_from(heads)),
        draw(st.sampled_from([torch.bfloat16, torch.float16])),
        padding=draw(st.sampled_from([0, 1, 100])),
        sizes=draw(st.tuples(HEAD_SIZES, HEAD_SIZES)) if target.portable else (128, 128),
    )


def draw_gates(target, draw, problem):
    fused = target.raw_gates(problem)
    raw = {name: fused[name] for name in ("g", "A_log", "dt_bias", "use_gate_in_kernel")}
    choices = (
        [{}, {"g": None}, {"g": problem["g"].log(), "gate_domain": "log"}, raw],
        [{}, {"beta": None}, {name: fused[name] for name in ("beta", "beta_is_logit")}],
        [{}, {name: fused[name] for name in ("q", "k", "use_qk_l2norm_in_kernel")}],
    )
    for options in choices:
        problem |= options[draw(st.integers(0, len(options) - 1))]


def draw_slots(target, draw, count, first, wild):
    """Distinct slots from `first` on, with some replaced by a draw from `wild`."""
    slots = draw(st.permutations(range(first, first + count)))
    return target.tensor(
        [draw(st.just(slot) | st.just(slot) | wild) for slot in slots], torch.int64
    )


def check_valid_call(target, draw):
    lengths, problem = draw_problem(target, draw)
    count, none = len(lengths), st.just(-1)
    draw_gates(target, draw, problem)
    problem["max_seqlen"] = draw(st.none() | st.integers(0, 10**4))
    problem["batch_invariant"] = draw(st.integers(0, 4)) == 4
    if draw(st.booleans()):
        pool = target.pool(problem, 2 * count, draw(STATE_DTYPES))
        problem |= {"initial_state": pool, "output_state": pool}
        problem["state_indices"] = draw_slots(target, draw, count, 0, none)
        if draw(st.booleans()):
            problem["output_state_indices"] = draw_slots(target, draw, count, count, none)
    else:
        problem |= dict.fromkeys(draw(st.sets(st.sampled_from(["initial_state", "output_state"]))))
    if draw(st.booleans()):
        problem["has_initial_state"] = target.uniform(count) < 0.5
    if draw(st.booleans()):
        every = draw(st.sampled_from(target.pick([64, 128], cuda=[448, 1024])))
        prefixes = [draw(st.integers(0, 2000)) for _ in lengths]
        counts = [(p + n) // every - p // every for p, n in zip(prefixes, lengths, strict=True)]
        problem |= {
            "checkpoint_every_n_tokens": every,
            "prefix_lens": target.tensor(prefixes),
            "checkpoint_cu_starts": target.offsets(counts),
            "state_checkpoints": target.pool(problem, sum(counts), draw(STATE_DTYPES)),
        }
    target.verify(problem)


def check_garbage_indices(target, draw):
    lengths, problem = draw_problem(target, draw)
    count, tokens = len(lengths), len(problem["q"])
    offset = st.integers(0, tokens) | st.integers(-70, tokens + 70) | FAR
    pool = target.pool(problem, count)
    wild = FAR | st.sampled_from([-2, count])
    problem |= {
        "cu_seqlens": target.tensor([draw(offset) for _ in range(count + 1)], torch.int64),
        "initial_state": pool,
        "output_state": pool,
        "state_indices": draw_slots(target, draw, count, 0, wild),
    }
    if draw(st.booleans()):
        # Ranges of entries that cannot meet, since two writes to one row have no defined winner.
        every = target.pick(64, cuda=512)
        room = tokens // every + 1
        starts = [draw(st.just(index * room - 1) | FAR) for index in range(count + 1)]
        prefixes = [draw(st.integers(-100, 100) | FAR) for _ in range(count)]
        problem |= {
            "checkpoint_every_n_tokens": every,
            "checkpoint_cu_starts": target.tensor(starts, torch.int64),
            "prefix_lens": target.tensor(prefixes, torch.int64),
            "state_checkpoints": target.pool(problem, room + 1),
        }
    target.verify(problem)


def test_any_valid_call_matches_the_reference(target):
    search(target, check_valid_call)


def test_garbage_indices_have_their_defined_result(target):
    search(target, check_garbage_indices)
