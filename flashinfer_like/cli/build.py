"""The `build` command."""

import argparse
import dataclasses
import os
import sys
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor, as_completed

from flashinfer_like.cli import cards, selection
from flashinfer_like.cli.selection import Selection
from flashinfer_like.jit import BuildError, cache, loader, machine, manifest

HELP = "Compile modules into the cache ahead of time. Needs no GPU."
_MOST_DEFAULT_JOBS = 4  # A container may see every core of its host, but little of its memory.


def default_jobs() -> int:
    return min(len(os.sched_getaffinity(0)), _MOST_DEFAULT_JOBS)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--arch",
        action="extend",
        nargs="+",
        help="such as sm_90a or cpu (default: all that `verify` lists)",
    )
    parser.add_argument(
        "-j",
        "--jobs",
        type=int,
        default=default_jobs(),
        help="modules built at once; each runs up to four compilers (default: %(default)s)",
    )
    selection.configure(parser)


def run(options: argparse.Namespace) -> int:
    if options.jobs < 1:
        raise argparse.ArgumentTypeError(f"--jobs is {options.jobs}; it must be at least 1")
    chosen = selection.read(options)
    wanted = list_builds(options.arch, chosen)
    if options.arch:
        selection.require_kernels(chosen, manifest.verify(), options.arch)
    print(f"Building {len(wanted)} modules, {options.jobs} at a time.", flush=True)
    errors: dict[str, BuildError] = {}
    pool = ThreadPoolExecutor(options.jobs)
    try:
        jobs = {pool.submit(_build, sources): name for name, sources in wanted.items()}
        for done, job in enumerate(as_completed(jobs), 1):
            try:
                outcome = job.result()
            except BuildError as error:
                outcome, errors[jobs[job]] = "FAILED", error
            print(f"[{done}/{len(jobs)}] {jobs[job]}: {outcome}", flush=True)
    finally:
        pool.shutdown(cancel_futures=True)  # After Ctrl-C, start no more.
    # One missing compiler fails many modules, and is worth saying once.
    for failure in {error.cause: error for error in errors.values()}.values():
        print(f"error: {failure}", file=sys.stderr)
    print(f"{len(wanted) - len(errors)} of {len(wanted)} modules are in {cache.default_root()}.")
    return 1 if errors else 0


def list_builds(
    archs: Collection[str] | None = None, chosen: Selection = selection.EVERYTHING
) -> dict[str, manifest.Sources]:
    """By name, all that a cache needs for `archs`, whichever CPU it will be used on."""
    payload = manifest.verify()
    targets = payload.targets(*archs or ())
    known = sorted({arch for _, _, arch in targets})
    for arch in archs or ():
        cards.check_spelling(arch, known)
        if arch not in known:
            raise argparse.ArgumentTypeError(
                f"--arch is {arch!r}; it must be among {known}, or another card up to sm_129"
            )
    builds = {}
    wanted = {target for arch in archs or known for target in chosen.targets(payload, arch)}
    for module, variant, arch in filter(wanted.__contains__, targets):
        sources = payload.sources(module, variant, arch)
        if arch == "cpu":
            for level, flags in machine.instruction_sets().items():
                name = f"{sources.label} ({level})"
                builds[name] = dataclasses.replace(sources, instruction_set=flags)
        else:
            builds[sources.label] = sources
    return builds


def _build(sources: manifest.Sources) -> str:
    if loader.find_built(sources):
        return "already built"
    start = time.perf_counter()
    root = cache.default_root()
    # A load makes do with a temporary folder. Here that would leave the user with nothing.
    if not loader.ensure_built(sources).library.is_relative_to(root):
        raise BuildError(
            f"Cannot write to the cache at {root}.",
            "Point FLASHINFER_LIKE_CACHE_DIR at a writable folder.",
        )
    return f"built in {time.perf_counter() - start:.1f} s"
