import pytest
import torch
from torch.nn.functional import normalize, softplus

from flashinfer_like import gdn_prefill
from flashinfer_like.integrations.fla import chunk_gated_delta_rule
from flashinfer_like.reference import relative_error
from harness.targets import EVERY_BACKEND, Target, on


def problem(target, batch=2, length=70, sizes=(128, 128), dtype=torch.bfloat16):
    key_dim, value_dim = sizes
    return {
        "q": target.normal(batch, length, 1, key_dim, dtype=dtype),
        "k": target.normal(batch, length, 1, key_dim, dtype=dtype),
        # As a convolution leaves it: the tokens are the innermost dimension.
        "v": target.normal(batch, 2, value_dim, length, dtype=dtype).permute(0, 3, 1, 2),
        "g": -target.uniform(batch, length, 2) * target.tensor([0.002, 0.1], torch.float32),
        "beta": target.uniform(batch, length, 2).to(dtype),
        "initial_state": target.normal(batch, 2, key_dim, value_dim),
        "output_final_state": True,
        "use_qk_l2norm_in_kernel": True,
    }


@pytest.fixture
def small():
    return problem(Target("cpu", 0), sizes=(16, 24), dtype=torch.float32)


def recurrence(q, k, v, g, beta, initial_state, **_):
    """The definition in FLA's own layout, so that it shares no transpose with the adapter."""
    q, k = (normalize(x.double(), dim=-1).expand(*v.shape[:3], -1) for x in (q, k))
    state, rows = initial_state.double(), []
    for t in range(q.shape[1]):
        state = state * g[:, t, :, None, None].exp()
        error = v[:, t] - torch.einsum("bhk,bhkv->bhv", k[:, t], state)
        state = state + torch.einsum("bhk,bhv->bhkv", k[:, t], beta[:, t, :, None] * error)
        rows.append(torch.einsum("bhk,bhkv->bhv", q[:, t], state))
    return torch.stack(rows, 1) * q.shape[-1] ** -0.5, state


def assert_close(actual, expected, tolerance=1e-5):
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.shape == theirs.shape
        assert relative_error(ours, theirs) < tolerance


@on(*EVERY_BACKEND)
@pytest.mark.parametrize("batch", [1, 2])
def test_matches_the_definition(target, batch):
    arguments = problem(target, batch)
    assert_close(chunk_gated_delta_rule(**arguments), recurrence(**arguments), 1e-2)


def test_states_are_not_copied(small, monkeypatch):
    seen = {}
    prefill = gdn_prefill.chunk_gated_delta_rule

    def spy(*args, **kwargs):
        seen["initial"], (output, seen["final"]) = args[6], prefill(*args, **kwargs)
        return output, seen["final"]

    monkeypatch.setattr(gdn_prefill, "chunk_gated_delta_rule", spy)
    _, state = chunk_gated_delta_rule(**small)
    assert seen["initial"].data_ptr() == small["initial_state"].data_ptr()
    assert seen["final"].data_ptr() == state.data_ptr()


def test_packed_sequences_equal_a_batch(small):
    packed = {name: small[name].flatten(0, 1)[None] for name in ("q", "k", "v", "g", "beta")}
    offsets = torch.tensor([0, 70, 140])
    output, state = chunk_gated_delta_rule(
        **small | packed, cu_seqlens=offsets, cu_seqlens_cpu=offsets
    )
    assert_close((output.view(2, 70, 2, 24), state), recurrence(**small))


def test_value_first_states_and_scale(small):
    transposed = {"initial_state": small["initial_state"].mT, "state_v_first": True}
    output, state = chunk_gated_delta_rule(**small | transposed, scale=1.0)
    assert_close((output / 4, state.mT), recurrence(**small))


@pytest.mark.parametrize(("dt_bias", "doubled"), [(None, False), (torch.tensor([1.0, -1]), True)])
def test_raw_gates(small, dt_bias, doubled):
    a_log = torch.tensor([-6.0, -2])
    result = chunk_gated_delta_rule(
        **small,
        use_gate_in_kernel=True,
        A_log=a_log,
        dt_bias=dt_bias,
        use_beta_sigmoid_in_kernel=True,
        allow_neg_eigval=doubled,
    )
    g = -a_log.exp() * softplus(small["g"] + (0 if dt_bias is None else dt_bias))
    beta = small["beta"].sigmoid() * (1 + doubled)
    assert_close(result, recurrence(**small | {"g": g, "beta": beta}))


@pytest.mark.parametrize(("batch", "length"), [(0, 5), (2, 0)])
def test_empty_input(batch, length):
    arguments = problem(Target("cpu", 0), batch, length)
    output, state = chunk_gated_delta_rule(**arguments)
    assert output.shape == (batch, length, 2, 128)
    assert torch.equal(state, arguments["initial_state"])


def test_harmless_keywords_are_dropped(small):
    strays = {"use_cache": True, "max_length_q": 3, "head_first": False, "cp_context": None}
    output, state = chunk_gated_delta_rule(**small | {"output_final_state": False}, **strays)
    assert state is None
    assert torch.equal(output, chunk_gated_delta_rule(**small)[0])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"head_first": True}, TypeError, "head_first is not supported"),
        ({"transpose_state_layout": True}, TypeError, "transpose_state_layout is not"),
        ({"initial_state_indices": torch.zeros(2)}, TypeError, "initial_state_indices is not"),
        ({"cu_seqlens": torch.tensor([0, 140])}, ValueError, "batch of 2"),
        ({"g": torch.zeros(70, 2, 2)}, ValueError, "g has shape"),
        ({"g": None}, TypeError, "g is a NoneType"),
        ({"q": torch.zeros(140, 1, 16)}, ValueError, "q has shape"),
        ({"initial_state": torch.zeros(2)}, ValueError, "initial_state has shape"),
        ({"initial_state": torch.zeros(2, 2, 24, 16)}, ValueError, "initial_state has shape"),
        ({"allow_neg_eigval": True}, ValueError, "needs use_beta_sigmoid_in_kernel"),
        ({"scale": 0.0}, ValueError, "scale is 0"),
        ({"beta": torch.ones(2, 70, 2, requires_grad=True)}, ValueError, "beta requires grad"),
    ],
)
def test_refusals(small, change, error, message):
    with pytest.raises(error, match=message):
        chunk_gated_delta_rule(**small | change)
