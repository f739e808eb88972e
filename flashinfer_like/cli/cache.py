"""The `cache` command."""

import argparse
import contextlib
import shutil
import sys
from pathlib import Path

from flashinfer_like.cli.build import list_builds
from flashinfer_like.jit import cache, manifest

HELP = "List or clear the compiled modules in the cache."


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("list", "clear"), default="list")
    parser.add_argument(
        "--stale",
        action="store_true",
        help="only those of another release, tvm-ffi version or machine type",
    )
    parser.epilog = "Clearing keeps the tuning file. Do it while no process is starting up."


def run(options: argparse.Namespace) -> int:
    root = cache.default_root()
    try:
        folders = cache.module_folders(root)
        if options.stale:
            folders = sorted(set(folders) - set(_current(root, folders)))
        total = _megabytes(sum(map(_size, folders)))
        if options.action == "clear":
            for folder in folders:
                shutil.rmtree(folder)
            print(f"Removed {len(folders)} modules, {total}, from {root}.")
        else:
            _list(root, folders)
            print(f"{len(folders)} modules, {total}, in {root}.")
    except BrokenPipeError:
        raise  # No fault of the cache's.
    except OSError as error:
        print(f"error: cannot {options.action} the cache at {root}: {error}", file=sys.stderr)
        return 1
    return 0


def _current(root: Path, folders: list[Path]) -> dict[Path, tuple[str, cache.ModuleCache]]:
    """The folders that this installation would use, each with its name and its contents."""
    seen = {folder.name.split("-")[-2] for folder in folders}
    builds = list_builds({arch for _, _, arch in manifest.verify().targets(*seen)})
    stores = {name: cache.ModuleCache(root, sources) for name, sources in builds.items()}
    return {store.folder: (name, store) for name, store in stores.items()}


def _list(root: Path, folders: list[Path]) -> None:
    current = _current(root, folders)
    for folder in folders:
        if folder in current:
            name, store = current[folder]
            state = "ready" if store.find_prebuilt() else "unusable"
            if state == "unusable":
                store.check_access()
        else:
            name, state = folder.name.rpartition("-")[0], "stale"
        print(f"{state:9}{_megabytes(_size(folder)):>8}  {name}")


def _size(folder: Path) -> int:
    size = 0
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):  # A running build renames its files.
            size += path.stat().st_size
    return size


def _megabytes(size: int) -> str:
    return f"{size / 1e6:.2f} MB"
