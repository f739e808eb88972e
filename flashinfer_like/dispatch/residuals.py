"""The plan for one pass of attention residuals."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from flashinfer_like.dispatch import limits, tuning, winners
from flashinfer_like.dispatch.entries import ResidualsWinner
from flashinfer_like.dispatch.types import CpuArgs, Device, divide_up

MAX_SOURCES, MAX_QUERIES, MAX_WIDTH = 64, 128, 8192

# These follow payload/residuals/portable/parameters.h. The launcher refuses a plan that disagrees.
_ATTEND_WARPS, _MERGE_WARPS, _HELD_WARPS = 12, 16, 8
_MOST_STAGES = 4
_STEP_BYTES = 128
_TILE = 8
_MERGE_WARP_COLUMNS = 512
_FEW_FORWARD_QUERIES = 4
_FEW_LANE_COLUMNS = (0, 32, 32, 24, 20, 16, 12, 8, 8)
_HELD_ITEMS = 5  # steps of the queries' gradient that a warp keeps in registers
_HELD_SHARED_BYTES = 512

IN_REGISTERS = 2  # a value of `Choice.few`
_BLOCK_PER_TOKEN = 2**14  # for each SM; only millions of tokens make a block take a second one
_CPU_PRODUCTS_PER_THREAD = 2**18  # take about as long as starting one


@dataclass(frozen=True)
class ResidualsShape:
    """All that the host knows about the size of a pass. A merge has one source and one query."""

    merge: bool
    backward: bool
    sources: int
    queries: int
    tokens: int
    width: int
    dtype: str  # "bf16", "fp16" or "fp32"

    @property
    def row_bytes(self) -> int:
        return self.width * (4 if self.dtype == "fp32" else 2)

    @property
    def rows_read(self) -> int:
        """For each token, at the least."""
        return self.sources + self.merge + self.backward * self.queries

    @property
    def rows_written(self) -> int:
        return self.sources + self.merge if self.backward else self.queries


class Choice(NamedTuple):
    """How a CUDA block works. Only `team_warps` and `few` change the bits of a token's results."""

    team_warps: int  # share one token, by columns
    teams: int  # in a block
    stages: int  # a team's tokens in shared memory; with 0 it reads rows twice, where they lie
    keep_queries: int  # 1 if they are in shared memory
    blocks: int = 1  # for each SM
    few: int = 0  # 1 for the kernels that sum few rows by multiply-adds, or IN_REGISTERS


class LaunchArgs(NamedTuple):
    """The CUDA launcher's trailing arguments: a `Choice`, and what follows from it."""

    team_warps: int
    teams: int
    stages: int
    keep_queries: int
    few: int
    grid: int
    shared_bytes: int


@dataclass(frozen=True)
class ResidualsPlan:
    """Which payload module runs a pass, and how."""

    module: str
    variant: str
    workspace_bytes: int  # an fp32 sum of the queries' gradient for each team or CPU thread
    launch_args: tuple[int, ...]  # the module's own trailing launcher arguments


def plan_residuals(shape: ResidualsShape, device: Device) -> ResidualsPlan:
    """Divide a pass, or raise if it lies outside the stated limits."""
    _check(shape, device)
    sum_bytes = 4 * shape.backward * shape.queries * shape.width
    if device.arch == "cpu":
        products = shape.tokens * shape.sources * shape.queries * shape.width
        threads = max(min(device.processors, products // _CPU_PRODUCTS_PER_THREAD), 1)
        return ResidualsPlan("residuals_cpu", "default", threads * sum_bytes, CpuArgs(threads))
    choice = choose(replace(shape, tokens=0), device)
    # Few tokens are spread over the SMs.
    teams = max(min(choice.teams, divide_up(shape.tokens, device.processors)), 1)
    grid = device.processors * choice.blocks
    shared = _shared_bytes(shape, choice, teams)
    warps, _, stages, keep_queries, _, few = choice
    args = LaunchArgs(warps, teams, stages, keep_queries, few, grid, shared)
    workspace = min(grid * teams, shape.tokens) * sum_bytes
    return ResidualsPlan("residuals_cuda", shape.dtype, workspace, args)


@lru_cache(maxsize=256)
def choose(shape: ResidualsShape, device: Device) -> Choice:
    """The tuned choice, or else the one that is expected to be fastest for many tokens."""
    ranked = ranked_choices(shape, device)
    if device.winners:
        operation = "residuals_backward" if shape.backward else "residuals"
        geometry = shape.merge, shape.sources, shape.queries, shape.width
        key = winners.key_for(device, operation, shape.dtype, geometry)
        listed = [
            ResidualsWinner(x.team_warps, x.stages, bool(x.keep_queries), bool(x.few))
            for x in ranked
        ]
        if winner := winners.follow(device, key, lambda: listed):
            return ranked[listed.index(winner)]
    return device.pick(ranked) if device.pick else ranked[0]


def ranked_choices(shape: ResidualsShape, device: Device) -> list[Choice]:
    """Every choice that fits the card, with as many teams as fit, the most promising first."""
    figures = device.tuning.residuals

    def merge_rank(choice: Choice) -> tuple[int, bool, int]:
        staged = choice.teams * choice.stages * shape.rows_read * shape.row_bytes
        return choice.team_warps, choice.stages == 1, abs(staged - figures.merge_staged_bytes)

    choices = _fitting_choices(shape, limits.SHARED_BYTES[device.planned_arch()])
    if shape.merge:
        return sorted(choices, key=merge_rank)
    ranked = sorted(choices, key=lambda choice: _attend_cycles(shape, choice, figures))
    if not shape.backward and shape.sources <= _TILE:
        warp_bytes = 1024 if shape.sources > 4 else 2048  # of each row, in a warp's registers
        if (warps := divide_up(shape.row_bytes, warp_bytes)) <= _HELD_WARPS:
            best = _holds_well(shape, warps, shape.row_bytes / (warps * warp_bytes), figures)
            ranked.insert(not best, Choice(warps, 1, 0, 0, _BLOCK_PER_TOKEN, IN_REGISTERS))
    return ranked


def _holds_well(
    shape: ResidualsShape, warps: int, fill: float, figures: tuning.ResidualsTuning
) -> bool:
    """Idle lanes cost their instructions too, and large blocks leave an SM with too few."""
    most = figures.held_queries[shape.sources - 1] * fill**2
    return shape.queries <= (most if warps <= 4 else min(most, 2))


def _fitting_choices(shape: ResidualsShape, room: int) -> Iterator[Choice]:
    steps = divide_up(shape.row_bytes, _STEP_BYTES)
    most = _MERGE_WARPS if shape.merge else _ATTEND_WARPS
    fewest = divide_up(shape.width, _MERGE_WARP_COLUMNS) if shape.merge else 1
    for warps, stages, keep in product(
        range(fewest, min(most, steps) + 1),
        range(shape.merge, _MOST_STAGES + 1),
        (0,) if shape.merge else (1, 0),
    ):
        choice = Choice(warps, 0, stages, keep)
        fixed = _shared_bytes(shape, choice, 0)
        teams = min(most // warps, (room - fixed) // (_shared_bytes(shape, choice, 1) - fixed))
        if teams > 0:
            yield choice._replace(teams=teams)
            if stages and keep and _are_few(shape, divide_up(steps, warps)):
                yield choice._replace(teams=teams, few=1)


def _are_few(shape: ResidualsShape, steps: int) -> bool:
    """Whether those kernels can run, with so many steps for each warp."""
    if max(shape.sources, shape.queries) > _TILE:
        return False
    if not shape.backward:
        return shape.queries <= _FEW_FORWARD_QUERIES
    lane_columns = steps * _STEP_BYTES * shape.width // (32 * shape.row_bytes)
    return lane_columns <= _FEW_LANE_COLUMNS[shape.queries]


def _shared_bytes(shape: ResidualsShape, choice: Choice, teams: int) -> int:
    if choice.few == IN_REGISTERS:
        return _HELD_SHARED_BYTES
    pitch = divide_up(shape.row_bytes, _STEP_BYTES) * _STEP_BYTES + (0 if shape.merge else 16)
    source_tiles, query_tiles = divide_up(shape.sources, _TILE), divide_up(shape.queries, _TILE)
    if shape.merge:
        tables = 32 * choice.team_warps
    elif shape.backward:
        tables = source_tiles * (544 * choice.team_warps + 512 * query_tiles + 64)
    else:
        tables = source_tiles * (288 * choice.team_warps + 256)
    team = choice.stages * shape.rows_read * pitch + tables
    return choice.keep_queries * shape.queries * pitch + teams * team


def _attend_cycles(shape: ResidualsShape, choice: Choice, figures: tuning.ResidualsTuning) -> float:
    """An estimate of an SM's cycles for one token. The counts are rough, for sm_90a."""
    source_tiles, query_tiles = divide_up(shape.sources, _TILE), divide_up(shape.queries, _TILE)
    steps = divide_up(divide_up(shape.row_bytes, _STEP_BYTES), choice.team_warps)
    if choice.few:
        products = shape.sources * shape.queries * (3 if shape.backward else 1)
        rows = shape.rows_read + shape.rows_written
        instructions = 250 + steps * (20 + 3 * products // 2 + 3 * rows)
    elif shape.backward:
        instructions = 400 + 300 * steps * source_tiles * query_tiles
    else:
        instructions = 250 + 100 * 4 * divide_up(steps, 4) * source_tiles * query_tiles

    # Rows that come from L2 a second time, or go back and forth.
    cached = 0.0 if choice.keep_queries else shape.queries * (1 + shape.backward)
    items, cache_waits = steps * query_tiles, 0
    if shape.backward and not choice.few:
        cache_waits = max(items - _HELD_ITEMS, 0)
        cached += cache_waits / items * shape.queries * 8 * shape.width / shape.row_bytes
    if choice.stages == 0:
        cached += 2 * shape.rows_read * query_tiles
        cache_waits += items * source_tiles * (3 if shape.backward else 1)
    cycles_per_row = shape.row_bytes / figures.bytes_per_cycle
    memory = (shape.rows_read + shape.rows_written + cached / 2) * cycles_per_row
    issue = choice.team_warps * instructions / 3
    chain = 2.5 * instructions + query_tiles * (500 + 30 * choice.team_warps * source_tiles)
    chain += cache_waits * figures.cache_latency
    if choice.stages < 2:
        chain += figures.latency + shape.rows_read * cycles_per_row / 2
    bounds = (memory, issue, chain / choice.teams)
    cycles = max(bounds) + sum(bounds) / 4  # They do not overlap perfectly.
    uneven = choice.few and choice.teams * choice.team_warps % 4  # over an SM's four schedulers
    return cycles * (1.1 if uneven else 1)


def _check(shape: ResidualsShape, device: Device) -> None:
    if not 1 <= shape.sources <= MAX_SOURCES:
        raise ValueError(f"blocks has {shape.sources} sources; 1 to {MAX_SOURCES} are supported")
    if not 1 <= shape.queries <= MAX_QUERIES:
        raise ValueError(f"queries has {shape.queries} rows; 1 to {MAX_QUERIES} are supported")
    if not 8 <= shape.width <= MAX_WIDTH or shape.width % 8:
        raise ValueError(
            f"{'partial' if shape.merge else 'blocks'} has D = {shape.width}; "
            f"the multiples of 8 up to {MAX_WIDTH} are supported"
        )
    if device.arch != "cpu":
        device.planned_arch()
