"""Each way of installing gives one self-contained package that runs outside the checkout.

The dependencies are those of the running interpreter, so nothing is downloaded.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from toy_project import REPOSITORY

pytest.importorskip("build")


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
    return str(wheel)


def git_url(checkout):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "All"]):
        run("git", *command, cwd=checkout)
    return f"git+{checkout.as_uri()}"


@pytest.mark.parametrize("source", [wheel_from_sdist, git_url])
def test_installed_package_runs_the_demo_and_the_selftest(tmp_path, source):
    checkout, site = tmp_path / "checkout", tmp_path / "site packages"
    local = shutil.ignore_patterns(".*", "__pycache__", "build", "dist", "*.egg-info", "*venv*")
    shutil.copytree(REPOSITORY, checkout, symlinks=True, ignore=local)
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]
    run(sys.executable, "-m", "pip", "install", *offline, "--target", site, source(checkout))
    shutil.rmtree(checkout)

    installed = {path.name for path in site.iterdir() if path.suffix != ".dist-info"}
    assert installed == {"flashinfer_like", "bin"}
    assert files_below(site / "flashinfer_like") == files_below(REPOSITORY / "flashinfer_like")

    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    elsewhere = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": path}}
    assert str(site) in run(site / "bin/flashinfer-like", "verify", **elsewhere)
    assert "route" in run(sys.executable, "-m", "flashinfer_like", "demo", **elsewhere)
    selftest = [site / "bin/flashinfer-like", "selftest", "--op", "norm", "--dtype", "bf16"]
    assert "cases passed" in run(*selftest, **elsewhere)
