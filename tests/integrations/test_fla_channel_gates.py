"""KDA and GDN-2 in FLA's convention. What they share with GDN's wrapper is tested with that."""

import pytest
import torch
from torch.nn.functional import normalize, softplus

from flashinfer_like.integrations.fla import chunk_gdn2, chunk_kda
from flashinfer_like.reference import relative_error
from flashinfer_like.residuals.reference import with_gradients
from harness.targets import on

pytestmark = pytest.mark.parametrize("rule", ["kda", "gdn2"])
FUNCTIONS = {"kda": chunk_kda, "gdn2": chunk_gdn2}


def problem(target, rule, length=70):
    sizes, dtype = target.pick((16, 24), cuda=(64, 128)), torch.bfloat16
    keys, values = ((2, length, 2, size) for size in sizes)
    gates = {"beta": keys[:3]} if rule == "kda" else {"b": keys, "w": values}
    return {
        "q": target.normal(*keys, dtype=dtype),
        "k": target.normal(*keys, dtype=dtype),
        "v": target.normal(*values, dtype=dtype),
        "g": -target.uniform(*keys) * torch.logspace(-4, 0, sizes[0], device=target.device),
        **{name: target.uniform(*shape).to(dtype) for name, shape in gates.items()},
        "initial_state": target.normal(2, 2, *sizes),
        "output_final_state": True,
        "use_qk_l2norm_in_kernel": True,
    }


def recurrence(q, k, v, g, initial_state, beta=None, b=None, w=None, **_):
    """The definition in FLA's own layout. Returns the output, and the state before each token."""
    q, k = (normalize(x.double(), dim=-1) for x in (q, k))
    b, w = (b, w) if beta is None else (beta[..., None],) * 2
    states, rows = [initial_state.double()], []
    for t in range(q.shape[1]):
        state = states[-1] * g[:, t, ..., None].exp()
        error = w[:, t] * v[:, t].double() - torch.einsum("bhk,bhkv->bhv", b[:, t] * k[:, t], state)
        states.append(state + torch.einsum("bhk,bhv->bhkv", k[:, t], error))
        rows.append(torch.einsum("bhk,bhkv->bhv", q[:, t], states[-1]))
    return torch.stack(rows, 1) * q.shape[-1] ** -0.5, torch.stack(states, 1)


def assert_right(found, given):
    output, states = recurrence(**given)
    assert found[1].dtype == torch.float32
    for ours, right in zip(found, (output, states[:, -1], states[:, ::64]), strict=False):
        assert ours.shape == right.shape and relative_error(ours, right) < 1e-2


@on("cpu", "cuda")
def test_a_batch_and_its_states_have_flas_layout(target, rule):
    given = problem(target, rule, target.pick(70, cuda=1100))
    given["initial_state"] = given["initial_state"].bfloat16()
    found = FUNCTIONS[rule](**given, return_intermediate_states=True)
    assert len(found) == 3
    assert_right(found, given)


@on("cpu", "cuda")
def test_gradients_match_the_definition(target, rule):
    given = problem(target, rule)
    inputs = {name: x for name, x in given.items() if isinstance(x, torch.Tensor)}

    def ours(*tensors):
        return FUNCTIONS[rule](**given | dict(zip(inputs, tensors, strict=True)))

    def defined(*tensors):
        output, states = recurrence(**dict(zip(inputs, tensors, strict=True)))
        return output, states[:, -1]

    grads = [target.normal(*x.shape, dtype=x.dtype) for x in ours(*inputs.values())]
    wide = ([x.double() for x in tensors] for tensors in (inputs.values(), grads))
    pairs = with_gradients(ours, list(inputs.values()), grads), with_gradients(defined, *wide)
    assert max(map(relative_error, *pairs)) < 1e-2


@on("cpu")
@pytest.mark.parametrize("form", ["softplus", "bounded", "bounded with no parameters"])
def test_raw_gates(target, rule, form):
    given = problem(target, rule, 20)
    raw, rate, bias = target.normal(*given["g"].shape) - 3, target.normal(2), target.normal(32)
    options = {"use_gate_in_kernel": True, "A_log": rate, "dt_bias": bias}
    rate, shifted = rate.exp()[:, None], raw + bias.view(2, 16)
    if form == "softplus":
        given["g"] = -rate * softplus(shifted)
    elif form == "bounded":
        given["g"] = -5 * (rate * shifted).sigmoid()
        options |= {"lower_bound": -5, "safe_gate": True}
    else:
        given["g"] = -2 * raw.sigmoid()
        options = {"use_gate_in_kernel": True, "lower_bound": -2.0}
    assert_right(FUNCTIONS[rule](**given | options | {"g": raw}), given)


@on("cpu")
def test_what_is_not_offered_is_named(target, rule):
    given = problem(target, rule, 3)
    for change, message in [
        ({"g": given["g"][..., 0]}, "g has shape"),
        ({"cp_context": object()}, "cp_context has the type object"),
        ({"use_gate_in_kernel": True, "safe_gate": True}, "lower_bound is None"),
        (
            {"v": given["v"].clone().requires_grad_(), "return_intermediate_states": True},
            "return_intermediate_states must be False",
        ),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            FUNCTIONS[rule](**given | change)
