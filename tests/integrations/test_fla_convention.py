import inspect
import warnings

import pytest
import torch
from torch.nn.functional import normalize, softplus

from flashinfer_like import gdn_prefill
from flashinfer_like.integrations import fla
from flashinfer_like.integrations.fla import chunk_gated_delta_rule
from flashinfer_like.reference import relative_error
from flashinfer_like.residuals.reference import with_gradients
from harness.targets import EVERY_BACKEND, Target, on

REQUIRED = inspect.Parameter.empty


def _defaults(names):
    """None, or False after an exclamation mark."""
    return {name.lstrip("!"): False if name[0] == "!" else None for name in names.split()}


# FLA 0.6.2's named parameters in their order, then those that it takes from **kwargs.
FLA_SIGNATURES = {
    "chunk_gated_delta_rule": (
        dict.fromkeys(("q", "k", "v", "g", "beta"), REQUIRED)
        | {
            "scale": None,
            "initial_state": None,
            "output_final_state": False,
            "use_qk_l2norm_in_kernel": False,
            "use_beta_sigmoid_in_kernel": False,
            "allow_neg_eigval": False,
            "state_v_first": False,
            "cu_seqlens": None,
            "cu_seqlens_cpu": None,
            "chunk_indices": None,
            "cp_context": None,
            "return_intermediate_states": False,
            "disable_recompute": False,
            "use_graph": False,
            "max_num_seqs": None,
        },
        {"use_gate_in_kernel": False, "A_log": None, "dt_bias": None, "chunk_size": 64},
    ),
    "chunk_kda": (
        dict.fromkeys(("q", "k", "v", "g", "beta"), REQUIRED)
        | _defaults("""
            scale initial_state !output_final_state !use_qk_l2norm_in_kernel !use_gate_in_kernel
            !use_beta_sigmoid_in_kernel !allow_neg_eigval !safe_gate lower_bound !disable_recompute
            !return_intermediate_states !state_v_first cu_seqlens cu_seqlens_cpu cp_context
            !use_graph max_num_seqs
        """),
        {"A_log": None, "dt_bias": None, "chunk_size": 64},
    ),
    "chunk_gdn2": (
        dict.fromkeys(("q", "k", "v", "g", "b", "w"), REQUIRED)
        | _defaults("""
            scale initial_state !output_final_state !use_qk_l2norm_in_kernel !use_gate_in_kernel
            cu_seqlens cu_seqlens_cpu !safe_gate lower_bound !disable_recompute
            !return_intermediate_states !state_v_first cp_context
        """),
        {"A_log": None, "dt_bias": None, "chunk_size": 64},
    ),
}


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


@pytest.mark.parametrize("raw", [False, True], ids=["plain", "fused"])
def test_gradients_match_the_definition(small, raw):
    inputs = {name: x for name, x in small.items() if isinstance(x, torch.Tensor)}
    flags = ("use_gate_in_kernel", "use_beta_sigmoid_in_kernel", "allow_neg_eigval")
    if raw:
        inputs |= {"A_log": torch.tensor([-6.0, -2]), "dt_bias": torch.tensor([1.0, -1])}

    def ours(*tensors):
        given = small | dict(zip(inputs, tensors, strict=True))
        return chunk_gated_delta_rule(**given, **dict.fromkeys(flags, raw))

    def defined(q, k, v, g, beta, state, *decay):
        if raw:
            g, beta = -decay[0].exp() * softplus(g + decay[1]), 2 * beta.sigmoid()
        return recurrence(q, k, v, g, beta, state)

    target = Target("cpu", 1)
    grads = [target.normal(*x.shape) for x in ours(*inputs.values())]
    expected = with_gradients(defined, [x.double() for x in inputs.values()], grads)
    assert_close(with_gradients(ours, list(inputs.values()), grads), expected)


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


@pytest.mark.parametrize("name", fla.__all__)
def test_signatures_are_those_of_fla(name):
    named, by_keyword = FLA_SIGNATURES[name]
    ours = inspect.signature(getattr(fla, name)).parameters.values()
    positional = [(p.name, p.default) for p in ours if p.kind is p.POSITIONAL_OR_KEYWORD]
    assert positional == list(named.items())
    assert {p.name: p.default for p in ours if p.kind is p.KEYWORD_ONLY} == by_keyword


@pytest.mark.parametrize(
    "unused",
    [
        {"cu_seqlens_cpu": torch.tensor([0, 3, 9, 70])},
        {"A_log": torch.ones(2)},
        {"A_log": torch.ones(2), "dt_bias": torch.ones(2)},
        {"chunk_size": 16, "disable_recompute": True, "use_graph": True, "max_num_seqs": 2},
        {"chunk_indices": torch.zeros(2, 2)},
    ],
    ids="+".join,
)
@pytest.mark.parametrize("batch", [1, 2])
def test_what_fla_leaves_unused_changes_nothing(unused, batch):
    arguments = problem(Target("cpu", 0), batch, sizes=(16, 24), dtype=torch.float32)
    assert_close(chunk_gated_delta_rule(**arguments, **unused), recurrence(**arguments))


@pytest.mark.parametrize("value_first", [False, True])
def test_the_old_name_of_state_v_first(small, value_first):
    turn = (lambda state: state.mT) if value_first else (lambda state: state)
    given = small | {"initial_state": turn(small["initial_state"])}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        output, state = chunk_gated_delta_rule(**given, transpose_state_layout=value_first)
    assert [(w.category, w.filename) for w in caught] == [(DeprecationWarning, __file__)]
    assert_close((output, turn(state)), recurrence(**small))


def states_before_chunks(arguments, row, start, end, initial):
    def until(stop):
        tokens = {x: arguments[x][row, None, start:stop] for x in ("q", "k", "v", "g", "beta")}
        return recurrence(**tokens, initial_state=initial[None])[1][0]

    return [until(stop) if stop > start else initial.double() for stop in range(start, end, 64)]


@on(*EVERY_BACKEND)
@pytest.mark.parametrize("use_graph", [False, True])
def test_intermediate_states_of_packed_sequences(target, use_graph, monkeypatch):
    monkeypatch.setenv("FLASHINFER_LIKE_CHECK", "1")
    offsets, initial = [0, 128, 128, 133, 197, 197], target.normal(5, 2, 128, 128)
    arguments = problem(target, 1, 197) | {"initial_state": initial}
    *results, saved = chunk_gated_delta_rule(
        **arguments,
        cu_seqlens=target.tensor(offsets),
        return_intermediate_states=True,
        use_graph=use_graph,
    )
    assert saved.shape == (1, 8 if use_graph else 4, 2, 128, 128) and saved.dtype == torch.bfloat16
    spans = zip(offsets, offsets[1:], initial, strict=False)
    expected = [state for span in spans for state in states_before_chunks(arguments, 0, *span)]
    assert_close(saved[0, :4], expected, 1e-2)
    assert_close(results, chunk_gated_delta_rule(**arguments, cu_seqlens=target.tensor(offsets)))


@pytest.mark.parametrize(("batch", "length"), [(1, 130), (2, 128), (2, 1), (2, 0), (0, 5)])
def test_intermediate_states_of_a_batch_from_zeros(batch, length):
    arguments = problem(Target("cpu", 0), batch, length, (16, 24), torch.float32)
    arguments |= {"initial_state": None, "output_final_state": False, "state_v_first": True}
    _, final, saved = chunk_gated_delta_rule(**arguments, return_intermediate_states=True)
    assert final is None and saved.shape == (batch, -(-length // 64), 2, 24, 16)
    assert not saved[:, :1].any()
    for row in range(batch):
        expected = states_before_chunks(arguments, row, 0, length, torch.zeros(2, 16, 24))
        assert_close(saved[row, 1:].mT, expected[1:])


@pytest.mark.parametrize("name", ["v", "beta", "initial_state"])
def test_a_freed_tensor_is_named_before_the_adapter_reads_it(small, name):
    small[name].untyped_storage().resize_(0)
    doubled = dict.fromkeys(("use_beta_sigmoid_in_kernel", "allow_neg_eigval"), name == "beta")
    try:
        chunk_gated_delta_rule(**small, **doubled)
    except ValueError as error:  # A traceback would have pytest print the freed tensor.
        assert str(error).startswith(f"{name} needs ") and "freed" in str(error)
    else:
        pytest.fail("the call was accepted", pytrace=False)


def test_harmless_keywords_are_dropped(small):
    strays = {"use_cache": True, "max_length_q": 3, "head_first": False, "cp_context": None}
    output, state = chunk_gated_delta_rule(**small | {"output_final_state": False}, **strays)
    assert state is None
    assert torch.equal(output, chunk_gated_delta_rule(**small)[0])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"head_first": True}, TypeError, "head_first is not supported"),
        ({"cp_context": object()}, TypeError, "cp_context has the type object"),
        ({"transpose_state_layout": True, "state_v_first": True}, ValueError, "old name"),
        ({"return_intermediate_states": True, "chunk_size": 32}, ValueError, "chunk_size is 32"),
        ({"use_gate_in_kernel": True}, ValueError, "A_log"),
        ({"initial_state_indices": torch.zeros(2)}, TypeError, "initial_state_indices is not"),
        ({"cu_seqlens": torch.tensor([0, 140])}, ValueError, "batch of 2"),
        ({"g": torch.zeros(70, 2, 2)}, ValueError, "g has shape"),
        ({"g": None}, TypeError, "g is a NoneType"),
        ({"q": torch.zeros(140, 1, 16)}, ValueError, "q has shape"),
        ({"initial_state": torch.zeros(2)}, ValueError, "initial_state has shape"),
        ({"initial_state": torch.zeros(2, 2, 24, 16)}, ValueError, "initial_state has shape"),
        ({"allow_neg_eigval": True}, ValueError, "needs use_beta_sigmoid_in_kernel"),
        ({"scale": 0.0}, ValueError, "scale is 0"),
        (
            {"beta": torch.ones(2, 70, 2, requires_grad=True), "return_intermediate_states": True},
            ValueError,
            "return_intermediate_states must be False",
        ),
    ],
)
def test_refusals(small, change, error, message):
    with pytest.raises(error, match=message):
        chunk_gated_delta_rule(**small | change)
