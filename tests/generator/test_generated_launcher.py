"""What a generated launcher passes on and what it refuses, called with real tensors."""

import importlib.util
import shlex
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from generator.spec import DType
from toy_project import CPU, CUDA, REPORT_FIELDS, ToyProject, real_nvcc


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return ToyProject(tmp_path_factory.mktemp("launcher"))


@pytest.fixture(scope="module")
def load(project):
    """The toy project's own `jit.load`, in this process."""
    spec = importlib.util.spec_from_file_location("toy_jit", project.root / "jit/__init__.py")
    sys.modules["toy_jit"] = toy_jit = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(toy_jit)

    def load(*target, cxx=project.env["CXX"]):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("FLASHINFER_LIKE_CACHE_DIR", str(project.cache))
            patch.setenv("CXX", cxx)
            return toy_jit.load(*target)

    yield load
    for name in [name for name in sys.modules if name.partition(".")[0] == "toy_jit"]:
        del sys.modules[name]


def call(library, x=None, offsets=None, y=None, number=0, factor=0.0, flag=False):
    report = torch.zeros(len(REPORT_FIELDS), dtype=torch.int64)
    library.run(report, x, offsets, y, number, factor, flag)
    return dict(zip(REPORT_FIELDS, report.tolist(), strict=True))


def test_variants_of_one_module_stay_apart(load):
    small, large = (load("toy_cpu", variant, "cpu") for variant in ("small", "large"))
    reports = [call(small), call(large)]
    assert [(report["mark"], report["word_size"]) for report in reports] == [(7, 2), (9, 8)]


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (("other", "small", "cpu"), "no module 'other'.*toy_cpu"),
        (("toy_cpu", "other", "cpu"), "no variant 'other'.*small"),
        (("toy_cpu", "small", "sm_90a"), "no arch 'sm_90a'.*cpu"),
    ],
)
def test_unlisted_target_is_refused(load, target, message):
    with pytest.raises(ValueError, match=message):
        load(*target)


def test_absent_tensors_are_zeros(load):
    nonzero = {name: value for name, value in call(load(*CPU)).items() if value}
    assert nonzero == {"mark": 7, "word_size": 2, "groups": 1}


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(
    rows=st.integers(2, 5),
    columns=st.integers(2, 5),
    skip=st.integers(0, 3),
    dtype=st.sampled_from(list(DType)[:-1]),
    number=st.integers(-(2**63), 2**63 - 1).filter(lambda number: number not in (13, 14)),
    flag=st.booleans(),
)
def test_views_and_scalars_arrive_unchanged(load, rows, columns, skip, dtype, number, flag):
    x = torch.empty(rows, skip + columns, dtype=getattr(torch, dtype.name.lower()))[:, skip:]
    offsets = torch.zeros(4, dtype=torch.int32)
    report = call(load(*CPU), x, offsets, torch.empty(columns, 3).T, number, 0.25, flag)
    assert list(report.values())[2:] == [
        *(1, x.data_ptr(), skip + columns, list(DType).index(dtype), 1, 3),
        *(rows, columns, 3, number, flag, 25),
    ]


def test_sizes_past_32_bits(load):
    assert call(load(*CPU), torch.zeros(1, 2).expand(2**33, 2))["rows"] == 2**33


@pytest.mark.parametrize("rows", [0, 1])
def test_unused_row_stride_becomes_the_packed_one(load, rows):
    report = call(load(*CPU), torch.zeros(1, 7)[:rows, :4])
    assert (report["x_present"], report["rows"], report["x_stride"]) == (1, rows, 4)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"x": 1}, TypeError, "x must be a tensor or None"),
        ({"x": torch.zeros(2)}, ValueError, "x has 1 dimensions, expected 2"),
        ({"x": torch.zeros(2, 2).byte()}, TypeError, "x is uint8, expected float32 or bfloat16"),
        ({"x": torch.zeros(2, 2).double()}, TypeError, "x has an unsupported dtype"),
        ({"x": torch.zeros(2, 3).T}, ValueError, "x has a last stride of 3, expected 1"),
        (
            {"x": torch.zeros(2, 3), "y": torch.zeros(1, 4)},
            ValueError,
            "y has columns = 4, but x gives 3",
        ),
        ({"y": torch.zeros(2, 4)}, ValueError, "y has groups = 2, but offsets gives 1"),
        ({"offsets": torch.zeros(0).int()}, ValueError, "offsets gives groups = -1"),
        ({"number": 1.5}, TypeError, "number must be an int"),
        ({"factor": None}, TypeError, "factor must be a float"),
        ({"flag": 1}, TypeError, "flag must be a bool"),
        ({"number": 13}, ValueError, "number is 13 with a report of int64"),
        ({"number": 14}, MemoryError, "out of host memory"),
    ],
)
def test_bad_call_is_refused(load, arguments, error, message):
    with pytest.raises(error, match=message):
        call(load(*CPU), **arguments)


def test_wrong_count_and_missing_tensor(load):
    with pytest.raises(TypeError, match="expected 7 arguments, got 1"):
        load(*CPU).run(None)
    with pytest.raises(TypeError, match=r"report must be a tensor$"):
        load(*CPU).run(None, None, None, None, 0, 0.0, False)


@pytest.mark.cuda
def test_mixed_devices_are_refused(load):
    with pytest.raises(ValueError, match="x is on cuda:0, but report is on cpu"):
        call(load(*CPU), torch.zeros(2, 2, device="cuda:0"))


def test_cuda_module_refuses_cpu_tensors(load):
    real_nvcc()
    with pytest.raises(ValueError, match="report is on cpu:0, but this module runs on CUDA"):
        load(*CUDA).run(torch.zeros(1, 2, dtype=torch.int64))


def test_cuda_module_gets_its_cubin_and_checks_alignment(load, project, monkeypatch):
    monkeypatch.setenv("FLASHINFER_LIKE_NVCC", project.fake_nvcc("12.8"))
    on_host = project.script(
        "bin/on-host", f'exec {shlex.quote(project.env["CXX"])} "$@" -DFFI_DEVICE=kDLCPU'
    )
    library = load("toy_cuda", "small", "sm_120", cxx=on_host)
    report = torch.zeros(2, 4, dtype=torch.int64)
    library.run(report)
    assert report[0, :2].tolist() == [9, int.from_bytes(b"\x7fELF 12.", "little")]
    for misaligned in (report[:, 1:], torch.zeros(2, 3, dtype=torch.int64)):
        with pytest.raises(ValueError, match="aligned to 16 bytes"):
            library.run(misaligned)


def lend(tensor):
    return tensor._cdata, tensor


def test_a_binding_keeps_its_numbers_and_takes_only_tensors_like_its_own(load):
    library = load("toy_cpu", "small", "cpu")
    first, second, third = torch.zeros(3, len(REPORT_FIELDS), dtype=torch.int64)
    header = (0b1, 0b1, False, False, first._cdata)
    repeat = library.bind(*header, first, 0, 5, 0.5, True)
    assert repeat(*lend(third)) is True
    assert third.tolist() == list(call(library, number=5, factor=0.5, flag=True).values())
    for unlike in (second[1:], second.view(torch.float64), second[None], second[:1]):
        assert repeat(*lend(unlike)) is False
    assert repeat(None, second) is repeat(second._cdata, *lend(second)) is repeat(second) is False
    assert not first.any() and not second.any()
    with pytest.raises(TypeError, match="flag must be a bool"):
        library.bind(*header, first, 0, 5, 0.5, None)


@pytest.mark.parametrize("any_length", [False, True])
def test_a_match_takes_other_lengths_only_if_asked_and_only_plain_storage(load, any_length):
    library = load("toy_cpu", "small", "cpu")
    fits = library.match(0b1, 0, any_length, False, *lend(torch.zeros(8)))
    assert fits(*lend(torch.zeros(12)[4:])) is True
    assert fits(*lend(torch.zeros(9))) is any_length
    assert fits(*lend(torch._neg_view(torch.zeros(8)))) is False
    for size in (0, 47):
        view = torch.zeros(12)[4:]
        view.untyped_storage().resize_(size)
        assert fits(*lend(view)) is False


def test_a_null_address_is_refused(load):
    report = torch.zeros(len(REPORT_FIELDS), dtype=torch.int64)
    report.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="report has a null address"):
        load("toy_cpu", "small", "cpu").run(report, None, None, None, 5, 0.5, True)
