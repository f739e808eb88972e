"""The generator's command: fresh, reproducible output, and refusals that write nothing."""

import json
import re
import subprocess
import sys

import pytest

from generator.spec import DType, ModuleSpec, Scalar, SpecError, Tensor
from toy_project import REPOSITORY, ToyProject, snapshot


@pytest.fixture
def project(tmp_path):
    return ToyProject(tmp_path)


def contents(project):
    paths = [*(project.root / "payload").rglob("*"), project.root / "jit/pin.py"]
    return {path.relative_to(project.root): path.is_dir() or path.read_bytes() for path in paths}


def test_the_committed_payload_is_fresh():
    command = [sys.executable, REPOSITORY / "tools/generate_payload.py", "--check"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_dtypes_are_numbered_alike_in_python_and_cpp():
    header = (REPOSITORY / "tools/kernels/common/tensor.h").read_text()
    assert re.findall(r"^  (k\w+),$", header, re.MULTILINE) == [dtype.value for dtype in DType]


def test_output_depends_on_neither_place_nor_line_endings(project, tmp_path):
    other = ToyProject(tmp_path / "elsewhere")
    source = other.root / "tools/kernels/toy/report.h"
    source.write_bytes(source.read_bytes().replace(b"\n", b"\r\n"))
    other.generate().check_returncode()
    assert contents(other) == contents(project)


@pytest.mark.parametrize(
    ("name", "state"),
    [
        ("payload/toy/report.h", "changed"),
        ("payload/toy/report.h", "missing"),
        ("payload/old/.left_over", "stray"),
        ("jit/pin.py", "changed"),
    ],
)
def test_check_names_drift_and_a_run_mends_it(project, name, state):
    fresh = contents(project)
    path = project.root / name
    path.parent.mkdir(exist_ok=True)
    path.unlink() if state == "missing" else path.write_text("drift")
    before = snapshot(project.root)
    result = project.generate("--check")
    assert (result.returncode, result.stdout) == (1, f"{state}: {name}\n")
    assert snapshot(project.root) == before
    project.generate().check_returncode()
    assert contents(project) == fresh


def test_only_changed_files_are_rewritten(project):
    project.edit("tools/kernels/toy/report.h", "13", "12")
    before = snapshot(project.root)
    project.generate().check_returncode()
    rewritten = [path for path, time in snapshot(project.root).items() if time != before[path]]
    names = {path.name for path in rewritten if path.is_file()}
    assert names == {"report.h", "manifest.json", "pin.py"}


def test_a_module_lists_what_it_includes_and_no_more(project):
    manifest = json.loads((project.root / "payload/manifest.json").read_text())
    assert manifest["modules"]["toy_cuda"]["files"] == [
        "common/tensor.h",
        "generated/toy_cuda_args.h",
        "generated/toy_cuda_launcher.cc",
        "generated/toy_cuda_variant.h",
        "host/binding.h",
        "host/ffi.h",
        "host/pattern.h",
        "host/torch_tensor.h",
        "toy/attach.h",
        "toy/kernel.cu",
    ]
    for name in manifest["files"]:
        assert (project.root / "payload" / name).read_text().startswith("// Generated from tools/")


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("kernels/toy/kernel.cu", "toy_cuda_args", "typo", 'kernel.cu needs "generated/typo.h"'),
        ("specs/toy_cuda.py", "toy/kernel.cu", "typo.cu", 'toy_cuda.py needs "typo.cu"'),
        ("specs/toy_cuda.py", '"toy_cuda"', '"toy_cpu"', "already defines module toy_cpu"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(project, name, old, new, message):
    project.edit(f"tools/{name}", old, new)
    before = snapshot(project.root)
    result = project.generate()
    assert result.returncode == 1
    assert message in result.stderr
    assert snapshot(project.root) == before


X = Tensor("x", ("rows",), (DType.FLOAT32,))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"arguments": (X, Scalar("rows", int))}, "share the names"),
        ({"arguments": (Scalar("count", int),)}, "a required tensor"),
        ({"arguments": (Tensor("x", (), X.dtypes),)}, "needs a shape"),
        ({"variants": {"a": {"kSize": 1}, "b": {}}}, "the same names"),
        ({"variants": {"a-b": {}}}, "not a plain name"),
        ({"archs": ("sm_90a",)}, "goes with a device file"),
        ({"device": "kernel.cu"}, "goes with a device file"),
    ],
)
def test_inconsistent_spec_is_refused(fields, message):
    with pytest.raises(SpecError, match=message):
        ModuleSpec(**{"name": "m", "namespace": "m", "arguments": (X,), "host": "m.h", **fields})
