"""A scratch checkout with the real generator and loader around two tiny modules."""

import atexit
import functools
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from flashinfer_like.jit import BuildError, toolchain

HERE = Path(__file__).parent
REPOSITORY = HERE.parent.parent
CPU = ("toy_cpu", "small", "cpu")
CUDA = ("toy_cuda", "small", "sm_90a")
# Code for a new process. It hides every nvcc, and leaves NVRTC to be found.
NO_NVCC = """
import os, shutil
os.environ.pop("FLASHINFER_LIKE_NVCC", None)
which = shutil.which
shutil.which = lambda name, *a, **k: None if str(name).endswith("nvcc") else which(name, *a, **k)
"""
# Likewise: it gives up root's capabilities, so that permissions bind.
OBEY_PERMISSIONS = """
import ctypes
assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522), (ctypes.c_uint32 * 6)()) == 0
"""
REPORT_FIELDS = (
    *("mark", "word_size", "x_present", "x_address", "x_stride", "x_dtype", "y_stride_0"),
    *("y_stride_1", "rows", "columns", "groups", "number", "flag", "percent"),
)
_BORROWED = (
    *(".gitattributes", "jit", "tools/generate_payload.py", "tools/generator"),
    *("tools/specs/__init__.py", "tools/kernels/common/tensor.h", "tools/kernels/host/ffi.h"),
    *(f"tools/kernels/host/{name}.h" for name in ("binding", "pattern", "torch_tensor")),
)


def real_nvcc():
    try:
        found = toolchain.find("sm_90a").device
    except BuildError:
        found = None
    if found is None or not found.identity.startswith("nvcc"):
        pytest.skip("needs nvcc")
    return found.location


def copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(source, target, ignore=ignore, dirs_exist_ok=True)
    else:
        shutil.copy(source, target)


def snapshot(folder):
    """Differs after any write below `folder`, even of a file that is gone again."""
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


@functools.cache
def _remembering_compiler():
    """Most tests build the same toy, so the real compiler runs once for each distinct input."""
    outputs = tempfile.mkdtemp(prefix="toy-builds-")
    atexit.register(shutil.rmtree, outputs, ignore_errors=True)
    real = toolchain.find_host_compiler().command
    return shlex.join(["/bin/sh", str(HERE / "remembering.sh"), outputs, *real])


class ToyProject:
    """`folder` gets the checkout, a cache, a temporary folder and compilers that count builds."""

    def __init__(self, folder):
        self.folder = folder
        self.root = folder / "checkout"
        self.cache = folder / "cache"
        self.temp = folder / "temp"
        self.temp.mkdir(parents=True)
        for name in _BORROWED:
            copy(REPOSITORY / name, self.root / name)
        for name in ("specs", "kernels"):
            copy(HERE / name, self.root / "tools" / name)
        self.generate().check_returncode()
        self.env = {
            **os.environ,
            "FLASHINFER_LIKE_CACHE_DIR": str(self.cache),
            "TMPDIR": str(self.temp),
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        self.wrap_cxx()

    def generate(self, *arguments):
        command = [sys.executable, "-B", self.root / "tools/generate_payload.py", *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new))

    def script(self, name, body):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return str(path)

    def wrap_cxx(self, before=":", release="1.0"):
        """Sets CXX to the real compiler, behind a script that runs `before` on each build."""
        self.env["CXX"] = self.script(
            "bin/cxx",
            f'if [ "$1" = --version ]; then echo "cxx {release}"; exit; fi\n'
            f"echo >> {shlex.quote(str(self.folder / 'builds'))}\n{before}\n"
            f'exec {_remembering_compiler()} "$@"',
        )

    def fake_nvcc(self, release, name="bin/nvcc"):
        """A toolkit of any release. Its cubins hold an ELF signature and that release."""
        return self.script(
            name,
            f'if [ "$1" = --version ]; then echo "tools, release {release}, V{release}"; exit; fi\n'
            f"for output; do :; done; printf '\\177ELF {release}' > \"$output\"",
        )

    def fake_driver(self, version):
        """A libcuda that only tells its version, such as 12080 for 12.8."""
        source = f'extern "C" int cuDriverGetVersion(int* v) {{ *v = {version}; return 0; }}'
        self.prepend("LD_LIBRARY_PATH", self.library("driver/libcuda.so.1", source).parent)

    def library(self, name, source):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        flags = ["-xc++", "-", "-shared", "-fPIC", "-o", path]
        command = [*toolchain.find_host_compiler().command, *flags]
        subprocess.run(command, input=source, text=True, check=True)
        return path

    def prepend(self, variable, folder):
        self.env[variable] = os.pathsep.join(filter(None, [str(folder), self.env.get(variable)]))

    @property
    def builds(self):
        counter = self.folder / "builds"
        return len(counter.read_text()) if counter.exists() else 0

    def cached(self, pattern):
        return sorted(self.cache.rglob(pattern))

    def start(self, target=CPU, prepare=""):
        """A new process, in a group of its own, that runs `prepare` and then loads `target`."""
        return subprocess.Popen(
            [sys.executable, HERE / "client.py", *target, prepare],
            cwd=self.root,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def load(self, target=CPU, prepare=""):
        return finish(self.start(target, prepare))

    def fail_to_load(self, target=CPU, prepare=""):
        return finish(self.start(target, prepare), status=1)


def finish(process, status=0):
    """The output of a loading process, which must end with `status`."""
    try:
        output = process.communicate(timeout=100)[0]
    finally:
        process.kill()
    assert process.returncode == status, output
    assert ("loaded\n" in output) == (status == 0), output
    return output
