"""Each way of installing gives one self-contained package that runs outside the checkout.

The dependencies are those of the running interpreter, so nothing is downloaded.
"""

import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

import pytest

from flashinfer_like import __version__
from toy_project import REPOSITORY

pytest.importorskip("build")

OPTIONAL = ["matplotlib", "numpy", "tqdm", "transformers"]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def files_below(folder):
    return {
        Path(parent, name).relative_to(folder)
        for parent, _, names in os.walk(folder, followlinks=True)
        for name in names
        if "__pycache__" not in parent
    }


def wheel_from_sdist(checkout):
    run(sys.executable, "-m", "build", "--no-isolation", cwd=checkout)
    (wheel,) = (checkout / "dist").glob("*.whl")
    assert wheel.stat().st_size < 2_000_000
    return str(wheel)


def git_url(checkout):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "All"]):
        run("git", *command, cwd=checkout)
    return f"git+{checkout.as_uri()}"


@pytest.mark.parametrize("source", [wheel_from_sdist, git_url])
def test_installed_package_runs_its_commands_with_three_dependencies(tmp_path, source):
    checkout, site = tmp_path / "checkout", tmp_path / "site packages"
    local = shutil.ignore_patterns(".*", "__pycache__", "build", "dist", "*.egg-info", "*venv*")
    shutil.copytree(REPOSITORY, checkout, symlinks=True, ignore=local)
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]
    run(sys.executable, "-m", "pip", "install", *offline, "--target", site, source(checkout))
    shutil.rmtree(checkout)

    installed = {path.name for path in site.iterdir() if path.suffix != ".dist-info"}
    assert installed == {"flashinfer_like", "bin"}
    assert files_below(site / "flashinfer_like") == files_below(REPOSITORY / "flashinfer_like")
    (package,) = distributions(path=[str(site)])
    needed = {re.match(r"[\w-]+", x)[0] for x in package.requires if "extra ==" not in x}
    assert needed == {"torch", "apache-tvm-ffi", "filelock"}
    assert package.version == __version__

    hiding = f"import sys; sys.modules.update(dict.fromkeys({OPTIONAL}))"
    (site / "sitecustomize.py").write_text(hiding)
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    elsewhere = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": path}}

    def command(arguments):
        return run(site / "bin/flashinfer-like", *arguments.split(), **elsewhere)

    assert str(site) in command("verify")
    assert "route" in run(sys.executable, "-m", "flashinfer_like", "demo", **elsewhere)
    assert "cases passed" in command("selftest --op norm --dtype bf16")
    small = "--device cpu --heads 2/4 --lengths 256 --repeats 1"
    times = command(f"bench {small} --ours auto plain --csv times.csv")
    assert "2/4 256" in times and "transformers" not in times
    assert "geomean" in command("compare times.csv --old ours_plain")
