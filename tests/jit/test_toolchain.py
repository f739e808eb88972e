"""Which compilers are chosen, and what is said when none will do."""

import pytest

from flashinfer_like.jit import BuildError, machine, toolchain
from toy_project import CUDA, OBEY_PERMISSIONS

# Hides the toolkits that this machine has in the standard places.
ONLY_SCRATCH_TOOLKITS = """
import shutil
which = shutil.which
scratch = os.path.dirname(os.getcwd())
shutil.which = lambda name: which(name) if name.startswith(scratch) else None
"""


@pytest.fixture
def project(cold):
    for variable in ("FLASHINFER_LIKE_NVCC", "FLASHINFER_LIKE_NVRTC", "CUDA_HOME", "CUDA_PATH"):
        cold.env.pop(variable, None)
    cold.fake_driver(12080)
    return cold


def releases_used(project):
    return sorted(path.read_bytes().split()[1].decode() for path in project.cached("*.cubin"))


def test_no_host_compiler(cold):
    del cold.env["CXX"]
    cold.env["PATH"] = str(cold.temp)
    output = cold.fail_to_load()
    for expected in ("BuildError: No usable C++ compiler", "g++: not found", "Install", "Log: "):
        assert expected in output


def test_cxx_may_be_a_command_with_arguments(warm):
    launcher = warm.script("bin/launcher", 'exec "$@"')
    warm.env["CXX"] = f"{launcher} {warm.env['CXX']}"
    warm.load()
    assert warm.builds == 1


@pytest.mark.parametrize("cxx", ['"g++', "ccache 'g++", "g++ \\"])
def test_cxx_that_cannot_be_split_is_named(monkeypatch, cxx):
    monkeypatch.setenv("CXX", cxx)
    with pytest.raises(BuildError, match=r"CXX is .* neither a program nor a command line"):
        toolchain.find("cpu")


@pytest.mark.parametrize("by_name", [False, True])
def test_compiler_that_may_not_be_run_is_not_called_absent(tmp_path, monkeypatch, by_name):
    (tmp_path / "cxx").touch()
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CXX", "cxx" if by_name else str(tmp_path / "cxx"))
    with pytest.raises(BuildError, match=f"cannot run {tmp_path}/cxx: Permission denied"):
        toolchain.find("cpu")


def test_toolkit_in_a_closed_folder_is_named_and_passed_over(project):
    nvcc = project.fake_nvcc("12.8", "closed/cuda/bin/nvcc")
    project.env["CUDA_HOME"] = str(project.folder / "closed/cuda")
    (project.folder / "closed").chmod(0)
    output = project.fail_to_load(CUDA, ONLY_SCRATCH_TOOLKITS + OBEY_PERMISSIONS)
    (project.folder / "closed").chmod(0o700)
    assert f"cannot run {nvcc}: Permission denied" in output and "Traceback" not in output


def test_each_card_gets_the_first_toolkit_that_can_build_for_it(cold, monkeypatch):
    toolkits = [cold.fake_nvcc(name, f"{name}/nvcc") for name in ("12.0", "12.1", "12.8", "13.0")]
    monkeypatch.delenv("FLASHINFER_LIKE_NVCC", raising=False)
    monkeypatch.delenv("FLASHINFER_LIKE_NVRTC", raising=False)
    monkeypatch.setattr(toolchain, "_nvcc_candidates", lambda: toolkits)
    monkeypatch.setattr(toolchain, "_nvrtc_candidates", list)
    monkeypatch.setattr(machine, "driver_version", lambda: None)
    expected = {"sm_87": (12, 0), "sm_89": (12, 1), "sm_107": (12, 8), "sm_110": (13, 0)}
    assert {arch: toolchain.find(arch).cuda_release for arch in expected} == expected
    del toolkits[:-1]
    with pytest.raises(BuildError, match="this card is sm_110"):
        toolchain.find("sm_101")


def test_no_nvcc(project):
    output = project.fail_to_load(CUDA, ONLY_SCRATCH_TOOLKITS)
    assert "BuildError: No usable nvcc or NVRTC for sm_90a" in output
    assert "Install a CUDA toolkit of release 12.0 or later" in output


def test_toolkit_from_pip_is_found_when_the_first_is_unusable(project):
    project.fake_nvcc("11.8", "cuda/bin/nvcc")
    project.env["CUDA_HOME"] = str(project.folder / "cuda")
    project.fake_nvcc("12.9", "site/nvidia/cu12/bin/nvcc")
    project.prepend("PYTHONPATH", project.folder / "site")
    project.load(CUDA, ONLY_SCRATCH_TOOLKITS)
    assert releases_used(project) == ["12.9"]


@pytest.mark.parametrize(
    ("release", "arch", "cause", "remedy"),
    [
        ("13.0", "sm_90a", "CUDA 13.0 is newer than the driver", "up to 12.x (or update the"),
        ("11.8", "sm_90a", "CUDA 11.8 is too old for sm_90a", "release 12.0 or later"),
        ("12.4", "sm_120", "CUDA 12.4 is too old for sm_120", "release 12.8 or later"),
    ],
)
def test_unsuitable_toolkit(project, release, arch, cause, remedy):
    project.env["FLASHINFER_LIKE_NVCC"] = project.fake_nvcc(release)
    output = project.fail_to_load(("toy_cuda", "small", arch))
    assert cause in output
    assert remedy in output


def test_toolkit_that_changes_behind_a_wrapper(project):
    toolkit = project.fake_nvcc("12.6", "cuda/bin/nvcc")
    project.env["FLASHINFER_LIKE_NVCC"] = project.script("bin/nvcc", f'exec "{toolkit}" "$@"')
    project.load(CUDA)
    project.fake_nvcc("12.8", "cuda/bin/nvcc")
    project.load(CUDA)
    assert releases_used(project) == ["12.6", "12.8"]


def test_prebuilt_cubin_is_used_only_if_the_driver_runs_it(project):
    project.fake_driver(13000)
    project.env["FLASHINFER_LIKE_NVCC"] = project.fake_nvcc("13.0")
    project.load(CUDA)
    project.env["FLASHINFER_LIKE_NVCC"] = "absent-nvcc"
    project.load(CUDA)
    assert project.builds == 1
    assert "No usable nvcc" in project.fail_to_load(("toy_cuda", "small", "sm_120"))
    project.fake_driver(12080)
    assert "No usable nvcc" in project.fail_to_load(CUDA)


def test_host_and_device_compile_side_by_side(project):
    # Each compiler waits for the other to have begun, and fails if it never does.
    meet = "touch {}; for i in $(seq 300); do [ -e {} ] && break; sleep 0.1; done; [ $i != 300 ]"
    project.wrap_cxx(before=meet.format("host", "device") + " || exit")
    project.env["FLASHINFER_LIKE_NVCC"] = project.script(
        "bin/waiting-nvcc",
        f'[ "$1" = --version ] || {{ {meet.format("device", "host")}; }} || exit\n'
        f'exec "{project.fake_nvcc("12.8")}" "$@"',
    )
    project.load(CUDA)
    assert releases_used(project) == ["12.8"]
