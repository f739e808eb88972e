"""The cache under races, kills, damage, moves and upgrades. Every load is a real process."""

import os
import signal
import time
from pathlib import Path

import pytest

from toy_project import CUDA, OBEY_PERMISSIONS, ToyProject, finish, real_nvcc, snapshot

LOCKS_DO_NOTHING = "import fcntl; fcntl.flock = lambda *_: None"
LOCKS_FAIL = """
import errno, fcntl
def flock(*_):
    raise OSError(errno.{}, "no locks here")
fcntl.flock = flock
"""
RECORD_WRITE_FILLS_THE_DISK = """
import errno, pathlib
write_bytes = pathlib.Path.write_bytes
def write_half(path, data):
    if b'"checksum"' not in data:
        return write_bytes(path, data)
    write_bytes(path, data[: len(data) // 2])
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
pathlib.Path.write_bytes = write_half
"""


def test_first_load_compiles_and_says_so_once(cold):
    announcement, *rest = cold.load().splitlines()
    assert announcement == f"flashinfer_like: compiling toy_cpu-small-cpu into {cold.cache}"
    assert rest == ["mark 7", "loaded"]
    assert cold.load().splitlines() == rest
    assert cold.builds == 1
    assert not list(cold.temp.iterdir())


def test_eight_cold_processes_build_once(cold):
    for process in [cold.start() for _ in range(8)]:
        assert "mark 7" in finish(process)
    assert cold.builds == 1


def test_eight_cold_processes_without_locks(cold):
    # No build goes ahead until all eight have begun, so each one publishes.
    counter = cold.folder / "builds"
    cold.wrap_cxx(before=f"until [ $(wc -l < '{counter}') -ge 8 ]; do sleep 0.1; done")
    for process in [cold.start(prepare=LOCKS_DO_NOTHING) for _ in range(8)]:
        assert "mark 7" in finish(process)
    cold.load()
    assert cold.builds == 8
    assert len(cold.cached("*.json")) == 1
    assert not cold.cached("*.partial")


@pytest.mark.parametrize("code", ["ENOLCK", "ENOSYS"])
def test_file_system_that_refuses_locks(cold, code):
    assert "mark 7" in cold.load(prepare=LOCKS_FAIL.format(code))


def test_threads_share_one_build_and_one_module(cold):
    threads = (
        f"{LOCKS_DO_NOTHING}\n"
        "from concurrent.futures import ThreadPoolExecutor\n"
        "found = list(ThreadPoolExecutor(4).map(jit.load, [module] * 4, [variant] * 4, [arch] * 4))"
        "\nassert all(library is found[0] for library in found)"
    )
    cold.load(prepare=threads)
    assert cold.builds == 1


def test_killed_builder_leaves_nothing_in_the_way(cold):
    cold.wrap_cxx(before="sleep 100")
    builder = cold.start()
    while cold.builds == 0 and builder.poll() is None:
        time.sleep(0.02)
    os.killpg(builder.pid, signal.SIGKILL)
    finish(builder, status=-signal.SIGKILL)
    assert not cold.cached("*.json")
    cold.wrap_cxx()
    cold.load()
    assert cold.builds == 2


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("exit 137", "killed (exit status 137), most often for lack of memory"),
        ("kill -9 $$", "killed (exit status -9)"),
        ('cat "$0" > /dev/full; exit 1', "the disk is full"),
        ("echo '#error planted' >> toy/report.h", "planted"),
        ("exit 0", "did not write a valid launcher.so"),
    ],
    ids=["exit 137", "signal", "disk full", "compile error", "no output"],
)
def test_failing_compiler_is_named_and_the_next_run_builds(cold, fault, cause):
    cold.wrap_cxx(before=fault)
    output = cold.fail_to_load()
    assert "BuildError" in output
    assert cause in output
    log = Path(output.rpartition("Log: ")[2].strip())
    assert "toy_cpu_launcher.cc" in log.read_text()
    assert not cold.cached("*.json") + cold.cached("*.so") + list(cold.temp.iterdir())
    cold.wrap_cxx()
    cold.load()


def test_full_cache_disk_is_named_and_the_next_run_builds(cold):
    output = cold.fail_to_load(prepare=RECORD_WRITE_FILLS_THE_DISK)
    assert "BuildError: Cannot write to the cache" in output
    assert "No space left on device" in output
    assert not cold.cached("*.json") + cold.cached("*.partial")
    cold.load()


def truncate(data):
    return data[: len(data) // 2]


def alter(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


def nest(_):
    return b"[" * 100_000


@pytest.mark.parametrize("damage", [truncate, alter, nest])
@pytest.mark.parametrize("pattern", ["*.so", "*.json"])
def test_damaged_file_is_rebuilt(warm, pattern, damage):
    (path,) = warm.cached(pattern)
    path.write_bytes(damage(path.read_bytes()))
    assert "mark 7" in warm.load()
    warm.load()
    assert warm.builds == 1


def test_serialised_build_warns_when_compiled_and_when_loaded(cold):
    cold.env["FLASHINFER_LIKE_NVCC"] = cold.fake_nvcc("12.3")
    assert "slow" not in cold.load(CUDA)
    cold.env["FLASHINFER_LIKE_NVCC"] = cold.fake_nvcc("12.4")
    with open(cold.env["FLASHINFER_LIKE_NVCC"], "a") as script:
        script.write("echo 'ptxas info : (C7511) wgmma.mma_async instructions are serialized'\n")
    for compiles in (True, False):
        output = cold.load(CUDA)
        assert ("compiling" in output) == compiles
        assert output.count("toy_cuda-small-sm_90a is correct but slow") == 1
        assert "FLASHINFER_LIKE_NVCC" in output


def test_damaged_cubin_is_rebuilt(cold):
    cold.env["FLASHINFER_LIKE_NVCC"] = cold.fake_nvcc("12.8")
    cold.load(CUDA)
    (cubin,) = cold.cached("*.cubin")
    good = cubin.read_bytes()
    cubin.write_bytes(alter(good))
    cold.load(CUDA)
    assert cubin.read_bytes() == good


@pytest.mark.parametrize("compiler", ["present", "absent"])
def test_moved_cache_loads_without_writing_or_compiling(warm, compiler):
    if compiler == "absent":
        del warm.env["CXX"]
        warm.env["PATH"] = str(warm.temp)
    # Permissions do not bind root, so the times are compared too.
    paths = list(snapshot(warm.folder))
    for path in paths:
        path.chmod(path.stat().st_mode & ~0o222)
    before = snapshot(warm.folder)
    try:
        assert "mark 7" in warm.load()
        assert snapshot(warm.folder) == before
    finally:
        for path in paths:
            path.chmod(path.stat().st_mode | 0o200)


def test_damaged_prebuilt_entry_is_not_loaded(warm):
    (library,) = warm.cached("*.so")
    library.write_bytes(truncate(library.read_bytes()))
    warm.env["CXX"] = "absent-compiler"
    assert "No usable C++ compiler" in warm.fail_to_load()


def test_cache_that_cannot_be_created_costs_only_time(cold):
    cold.cache.write_text("a file is in the way")
    output = cold.load()
    assert "Every process will compile again. Point FLASHINFER_LIKE_CACHE_DIR" in output
    assert not list(cold.temp.iterdir())


def test_read_only_home_costs_only_time(cold):
    del cold.env["FLASHINFER_LIKE_CACHE_DIR"]
    home = cold.folder / "home"
    home.mkdir(mode=0o555)
    cold.env["XDG_CACHE_HOME"] = str(home / ".cache")
    assert "Permission denied. Every process will" in cold.load(prepare=OBEY_PERMISSIONS)
    assert not list(home.iterdir())


@pytest.mark.parametrize(
    ("pattern", "obstacle"),
    [("v1", "CXX"), ("*-cpu-*", "FLASHINFER_LIKE_NO_COMPILE"), ("*.json", "CXX"), ("*.so", "CXX")],
)
def test_unreadable_cache_is_named_and_no_compiler_is_blamed(warm, pattern, obstacle):
    (closed,) = warm.cached(pattern)
    closed.chmod(0)
    warm.env[obstacle] = "true" if obstacle != "CXX" else "absent-compiler"
    output = warm.fail_to_load(prepare=OBEY_PERMISSIONS)
    closed.chmod(0o700)
    assert f"Cannot read the cache at {closed}" in output
    assert "Permission denied" in output and "chmod" in output and "Install" not in output


def test_user_without_a_home_gets_a_private_cache(cold):
    del cold.env["FLASHINFER_LIKE_CACHE_DIR"]
    cold.env.pop("XDG_CACHE_HOME", None)
    homeless = "import pwd; os.environ.pop('HOME', None); pwd.getpwuid = {}.__getitem__"
    for _ in range(2):
        assert cold.load(prepare=homeless).count("there is no home folder") == 1
    (root,) = cold.temp.iterdir()
    assert root.stat().st_mode & 0o777 == 0o700 and cold.builds == 1
    assert not (cold.root / "~").exists()
    root.chmod(0o777)
    assert f"{root} is not a folder that only this user" in cold.fail_to_load(prepare=homeless)


def test_forbidden_compile_is_an_error_but_any_compilers_entry_loads(warm):
    warm.env["FLASHINFER_LIKE_NO_COMPILE"] = "1"
    warm.wrap_cxx(release="1.1")
    assert "mark 7" in warm.load()
    output = warm.fail_to_load(("toy_cpu", "large", "cpu"))
    assert "no usable toy_cpu-large-cpu, and FLASHINFER_LIKE_NO_COMPILE forbids" in output
    assert "flashinfer-like build --arch cpu" in output
    assert warm.builds == 0


@pytest.mark.parametrize(
    ("variable", "below"),
    [("XDG_CACHE_HOME", "flashinfer_like"), ("HOME", ".cache/flashinfer_like")],
)
def test_default_location(warm, variable, below):
    del warm.env["FLASHINFER_LIKE_CACHE_DIR"]
    warm.env.pop("XDG_CACHE_HOME", None)
    warm.env.setdefault("PYTHONUSERBASE", str(Path.home() / ".local"))
    warm.env[variable] = str(warm.folder / "home")
    target = warm.folder / "home" / below
    target.parent.mkdir(parents=True)
    warm.cache.rename(target)
    warm.load()
    assert warm.builds == 0


def upgrade_compiler(project):
    project.wrap_cxx(release="1.1")


def upgrade_tvm_ffi(project):
    return "jit.machine.importlib.metadata.version = lambda _: '0.1.16.post9'"


def change_instruction_set(project):
    return "jit.machine.instruction_set_flags = lambda: ('-DOTHER_CPU',)"


def change_flags(project):
    project.edit("tools/specs/toy_cpu.py", "    host=", "    host_flags=('-O1',), host=")


def change_included_file(project):
    project.edit("tools/kernels/common/tensor.h", "In elements", "Elements")


@pytest.mark.parametrize(
    "change",
    [upgrade_compiler, upgrade_tvm_ffi, change_instruction_set, change_flags, change_included_file],
)
def test_no_stale_binary_is_used(warm, change):
    prepare = change(warm) or ""
    warm.generate().check_returncode()
    warm.load(prepare=prepare)
    assert warm.builds == 1


def test_change_to_another_module_keeps_the_entry(warm):
    warm.edit("tools/kernels/toy/kernel.cu", "toy_kernel", "renamed_kernel")
    warm.generate().check_returncode()
    warm.load()
    assert warm.builds == 0


def test_spaces_and_non_ascii_letters_in_every_path(tmp_path):
    project = ToyProject(tmp_path / "mön répertoire 目录")
    project.env["FLASHINFER_LIKE_NVCC"] = project.script("bin/nvcc", f'exec "{real_nvcc()}" "$@"')
    project.load(CUDA)
    project.load(CUDA)
    assert project.builds == 1
