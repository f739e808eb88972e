"""The kernel check passes a clean kernel and catches each fault, on real compiler output."""

import pytest

import check_kernels
from flashinfer_like.cli import toolkits
from flashinfer_like.jit import BuildError, compiler
from flashinfer_like.jit.manifest import Sources, verify
from toy_project import real_nvcc

MANY_LIVE_VALUES = """
  float kept[64];
  _Pragma("unroll") for (int i = 0; i < 64; ++i) kept[i] = data[i];
  _Pragma("unroll") for (int i = 0; i < 64; ++i) data[i] = kept[63 - i];
"""
# The accumulator is changed between two products with no wait in between.
TOUCHED_ACCUMULATOR = r"""
  float d[4] = {};
  asm volatile("wgmma.fence.sync.aligned;");
  _Pragma("unroll") for (int i = 0; i < 2; ++i) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 "
                 "{%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0;"
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(data));
    d[0] *= data[i];
  }
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;");
  data[0] = d[0] + d[1] + d[2] + d[3];
"""


@pytest.fixture(params=["nvcc", "NVRTC 13.0"])
def tools(request):
    try:
        return toolkits.find_nvcc() if request.param == "nvcc" else toolkits.find_nvrtc((13, 0))
    except BuildError:
        pytest.skip(f"needs {request.param}")


def probe(body, *flags):
    kernel = f'extern "C" __global__ void probe(volatile float* data) {{ {body} }}'
    files = {"host.cc": b"", "device.cu": kernel.encode()}
    return Sources("m", "v", "sm_90a", files, "host.cc", "device.cu", (), flags)


def test_clean_kernel_passes(tools):
    report = check_kernels.check(probe(MANY_LIVE_VALUES), tools)
    assert not report.faults
    name, registers, *_ = report.kernels[0].split()
    assert name == "probe:"
    assert int(registers) >= 64


@pytest.mark.parametrize(
    ("body", "flags", "fault"),
    [
        (MANY_LIVE_VALUES, ["--maxrregcount=32"], "probe spills"),
        (TOUCHED_ACCUMULATOR, [], "serialized"),
        ("undeclared();", [], "undeclared"),
    ],
    ids=["spill", "serialised wgmma", "compile error"],
)
def test_fault_is_caught(tools, body, flags, fault):
    assert fault in "\n".join(check_kernels.check(probe(body, *flags), tools).faults)


@pytest.mark.parametrize("tools", ["NVRTC 13.0"], indirect=True)
def test_a_fault_of_nvrtc_alone_fails_the_command(tools, monkeypatch, capsys):
    monkeypatch.setenv("FLASHINFER_LIKE_NVCC", real_nvcc())
    body = f"\n#ifdef __CUDACC_RTC__\n{TOUCHED_ACCUMULATOR}\n#endif\n"
    monkeypatch.setattr(check_kernels, "select", lambda *_: [probe(body)])
    assert check_kernels.main([]) == 1
    by_nvcc, by_nvrtc = capsys.readouterr().out.split("by NVRTC 13.0")
    assert "FAULT" not in by_nvcc and "serialized" in by_nvrtc and "1 of 2 builds" in by_nvrtc


@pytest.mark.parametrize(
    ("body", "slow"),
    [(MANY_LIVE_VALUES, False), (TOUCHED_ACCUMULATOR, True)],
    ids=["clean", "serialised"],
)
def test_the_loader_reads_the_same_log(tools, body, slow):
    assert compiler.compile_module(probe(body), tools).serialised == slow


def test_log_without_statistics_does_not_pass():
    assert check_kernels.read_log("").faults


def test_the_default_selection_reaches_every_architecture_and_variant():
    payload = verify()
    wanted = {target for target in payload.targets() if target[2] != "cpu"}
    some, every = (
        {(found.module, found.variant, found.arch) for found in check_kernels.select(payload, flag)}
        for flag in (False, True)
    )
    assert some < every == wanted
    for part in (1, 2):
        assert {(name[0], name[part]) for name in some} == {(name[0], name[part]) for name in every}
