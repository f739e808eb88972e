"""The kernel check passes a clean kernel and catches each fault, on real compiler output."""

import pytest

import check_kernels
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


def check(body, *flags):
    real_nvcc()
    kernel = f'extern "C" __global__ void probe(volatile float* data) {{ {body} }}'
    files = {"host.cc": b"", "device.cu": kernel.encode()}
    return check_kernels.check(
        Sources("m", "v", "sm_90a", files, "host.cc", "device.cu", (), flags)
    )


def test_clean_kernel_passes():
    report = check(MANY_LIVE_VALUES)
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
def test_fault_is_caught(body, flags, fault):
    assert fault in "\n".join(check(body, *flags).faults)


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
