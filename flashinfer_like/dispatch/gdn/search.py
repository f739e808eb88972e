"""Which choice a prefill takes: a picked one, else a tuned one, else the lowest estimate."""

import math
from functools import lru_cache

from flashinfer_like.dispatch.gdn import winners
from flashinfer_like.dispatch.gdn.cost import Batch, segments
from flashinfer_like.dispatch.gdn.routes import Choice, Route, Team
from flashinfer_like.dispatch.types import CHUNK, Device, PrefillShape

_ROUNDING = 1e-6  # microseconds; a bound and an estimate sum the same terms in other orders

# A time; then what orders the choices: whole jobs, the CP route, the V split and a count of
# segments; then the segment and the team.
_Entry = tuple[float, bool, bool, bool, int, int, Team]


def tuned(
    shape: PrefillShape, device: Device, routes: tuple[Route, ...], backend: str
) -> Choice | None:
    """This call's winner, if one of the `routes` that the caller allows can run it."""
    if winner := winners.tuned_choice(shape, device, winners.rule_for(shape, device, backend)):
        heads, split, segment, *_ = winner
        for route in routes:
            if route.cp == (segment > 0) and heads << split <= route.sms:
                return Choice(heads, split, route.within_workspace(shape, segment))
    return None


def choose(shape: PrefillShape, device: Device, routes: tuple[Route, ...], fixed: int) -> Choice:
    """`routes` are those that the caller allows, and `fixed` is its segment's chunks, or 0."""
    forced = fixed or device.pick
    if len(routes) > 1 and not forced and (left := _left_to_device(shape, routes[1])):
        return left
    batch = Batch(shape, routes[0])
    found: list[_Entry] = []
    # Only a choice that may take less than the `bar` is kept, and each one kept may lower it.
    bar, margin = math.inf, math.inf if forced else _ROUNDING
    for route in routes:
        for team in route.teams:
            bar = (_add_cuts if route.cp else _add_plain)(found, batch, team, bar, margin)
    if fixed:  # It rules out the choices with whole jobs.
        found = [(0.0, *c[1:5], fixed * c[2], c[6]) for c in found if not c[1]]
    if device.pick:
        return Choice(*device.pick([_choice(c) for c in sorted(found, key=lambda c: c[1:5])]))
    found.sort()
    if len(found) > 1 and found[1][0] <= bar:
        for index, (low, whole, cp, split, count, segment, team) in enumerate(found):
            if low <= bar and (fixed or not cp):  # The others have their estimates.
                time = batch.estimate(team, segment, not whole)
                found[index] = time, whole, cp, split, count, segment, team
    return _choice(min(found))


def _left_to_device(shape: PrefillShape, route: Route) -> Choice | None:
    """With no hint, several sequences may have any lengths, and only the device can see them."""
    if shape.max_seqlen < shape.tokens or shape.sequences < 2 or not route.hopper:
        return None
    whole, split, chunks = route.teams[0], route.teams[-1], shape.tokens // CHUNK
    # A short call would lose more by choosing, and by missing the direct kernel, than it can gain.
    fewest = route.tuning.chunks_to_choose << (shape.sequences <= split.direct_sequences)
    if chunks < fewest or 2 * whole.heads > route.sms:
        return None
    segment = route.within_workspace(shape, chunks // whole.most_segments + 1)
    return Choice(whole.heads, False, segment, is_open=True)


def _choice(entry: _Entry) -> Choice:
    _, whole, _, split, _, segment, team = entry
    return Choice._make((team.heads, split, segment, not whole, False))


def _add_plain(found: list[_Entry], batch: Batch, team: Team, bar: float, margin: float) -> float:
    """Add a team's plain choices with lower bounds, which mostly decide with no estimate."""
    tuning = team.route.tuning
    start = tuning.launch - tuning.direct_saving * (batch.shape.sequences <= team.direct_sequences)
    # Nothing beats the longest job, an even share of the work for each team, or the memory.
    whole = team.job + batch.longest * team.output
    share = (batch.sequences * team.job + batch.chunks * team.output) * team.load
    even = share if share > batch.transfer else batch.transfer
    slowed = whole + tuning.contention * (whole if whole < batch.transfer else batch.transfer)
    low = high = start + (slowed if slowed > even else even)
    if low > bar:
        return bar
    crowded = batch.sequences * team.jobs > team.count
    if crowded and start + even + tuning.hand_over > low:
        high = start + even + tuning.hand_over
    found.append((high if share > whole else low, False, False, team.split, 0, 0, team))
    if batch.equal and (crowded or margin == math.inf):  # Else it ties with the one above.
        found.append((low, True, False, team.split, 0, 0, team))
    return high + margin if high < bar else bar


def _add_cuts(found: list[_Entry], batch: Batch, team: Team, bar: float, margin: float) -> float:
    """Add a team's CP choices with their estimates, but for those that a bound rules out."""
    route, longest, job, output, load = team.route, batch.longest, team.job, team.output, team.load
    tuning, shape = route.tuning, batch.shape
    start = tuning.launch + tuning.cp_rounds
    whole, share = job + longest * output, (batch.sequences * job + batch.chunks * output) * load
    # With two long jobs' work for each team, one of the rounds must hand jobs over.
    if start + share + tuning.hand_over * (share > 2 * whole) > bar:
        return bar
    crowded = batch.sequences * team.jobs > team.count  # Then the second round must.
    if start + batch.transfer + tuning.hand_over * crowded > bar:
        return bar
    # Longer segments than this fit the workspace.
    tight = (shape.tokens // CHUNK + shape.sequences) // (route.most_cuts + 1)
    most = team.most_segments if team.most_segments < longest else longest
    # With this many, each team has one job in each round.
    filling = int(longest / (batch.chunks * load) + _ROUNDING) + 1
    for count in _segment_counts(most, filling):
        segment = (longest - 1) // count + 1
        # From here on, one job of each round takes too long, and so does the whole sequence.
        if start + 2 * job + segment * (1 + team.first_share) * output > bar < start + whole:
            break
        if segment <= tight:
            segment = route.within_workspace(shape, segment)
        cut = segment < longest
        first, middle, length = segments(longest, segment, team.first_share) if cut else (0, 0, 0)
        if middle:
            # Each middle segment adds a fix-up, its summary, and a job with outputs.
            left = bar - start - 16 * middle * tuning.fix_up_row
            others = (batch.chunks - (2 * segment + 3) * batch.sequences) * team.summary
            added = middle * (job + length * team.summary)
            added = route.summary_jobs * (others if others > added else added)
            chain = job + first * output
            opening = (chain + added) * load
            if (opening if opening > chain else chain) + job + length * output > left:
                continue
            if share + (added + (middle + 1) * job) * load > left:
                continue
        elif start + job * cut + whole > bar:
            continue
        time = batch.estimate(team, segment, True)
        found.append((time, False, True, team.split, count, segment, team))
        bar = time + margin if time < bar else bar
    return bar


@lru_cache(maxsize=1024)
def _segment_counts(most: int, filling: int) -> list[int]:
    counts = {most * eighths // 8 or 1 for eighths in range(1, 9)} | {most - 1 or 1}
    return sorted(counts | {min(filling, most)})[::-1]
