"""Code written for FlashInfer 0.7.8 runs with the import changed, or is told why not."""

import importlib
import inspect

import pytest
import torch

import flashinfer_like

# The module paths, parameters and defaults of its functions that we offer.
THEIRS = {
    "gdn_prefill.chunk_gated_delta_rule": """
        q, k, v, g=None, beta=None, scale=None, initial_state=None, output_final_state=False,
        cu_seqlens=None, use_qk_l2norm_in_kernel=False, output=None, output_state=None,
        state_checkpoints=None, checkpoint_cu_starts=None, checkpoint_every_n_tokens=0,
        use_cp='auto', state_indices=None, _cp_chunk_len=None, backend='auto', max_seqlen=None, *,
        gate_domain='linear', use_gate_in_kernel=False, A_log=None, dt_bias=None,
        beta_is_logit=False, cu_seqlens_cpu=None, output_state_indices=None,
        checkpoint_state_indices=None, prefix_lens=None, use_affine_split=False,
        _affine_split_count=None, batch_invariant=False, train_states=None
    """,
    "gdn_decode.gated_delta_rule_decode_pretranspose": """
        q, k, v, state, A_log, a, dt_bias, b, scale=None, output=None, use_qk_l2norm=True,
        initial_state=None, initial_state_indices=None, output_state_indices=None,
        intermediate_states_buffer=None, disable_state_update=False, backend='auto'
    """,
    "gdn_decode.gated_delta_rule_decode": """
        q, k, v, state, A_log, a, dt_bias, b, scale=None, output=None, use_qk_l2norm=True,
        backend='auto'
    """,
    "gdn_decode.gated_delta_rule_mtp": """
        q, k, v, initial_state, initial_state_indices, A_log, a, dt_bias, b, scale=None,
        output=None, intermediate_states_buffer=None, ssm_state_indices=None,
        disable_state_update=None, use_qk_l2norm=True, output_state_indices=None,
        cache_replayssm=False, replayssm_rawv=None, replayssm_rawk=None, replayssm_g=None,
        replayssm_beta=None, verify_parents=None
    """,
    "kda.recurrent_kda": """
        q, k, v, g, beta, A_log=None, dt_bias=None, scale=None, initial_state=None,
        output_final_state=False, use_qk_l2norm_in_kernel=True, use_gate_in_kernel=False,
        lower_bound=None, cu_seqlens=None, ssm_state_indices=None, num_spec_tokens=None,
        num_accepted_tokens=None, output=None, initial_state_source=None,
        initial_state_indices=None, beta_is_logit=False, seq_order=None, prefill_workspace=None,
        state_checkpoints=None, checkpoint_cu_starts=None, checkpoint_every_n_tokens=0,
        checkpoint_state_indices=None, *, disable_state_update=False, correction_cache=None,
        kg_cache=None, backend='auto', batch_invariant=False
    """,
    "gdn2_prefill.chunk_gated_delta_rule2": """
        q, k, v, g=None, beta=None, w=None, scale=None, initial_state=None,
        output_final_state=False, cu_seqlens=None, use_qk_l2norm_in_kernel=False, output=None,
        output_state=None, *, backend='auto', state_indices=None
    """,
}
X = torch.linspace(-1, 1, 96).view(3, 2, 16)


@pytest.mark.parametrize("path", THEIRS)
def test_each_of_their_parameters_is_ours_in_its_place(path):
    module, name = path.split(".")
    function = getattr(importlib.import_module(f"flashinfer_like.{module}"), name)
    assert function is getattr(flashinfer_like, name)
    assert function is getattr(getattr(flashinfer_like, module), name)
    theirs = inspect.signature(eval(f"(lambda {THEIRS[path]}: None)")).parameters
    ours = inspect.signature(function).parameters
    for position, (keyword, parameter) in enumerate(theirs.items()):
        assert (ours[keyword].kind, ours[keyword].default) == (parameter.kind, parameter.default)
        assert parameter.kind is parameter.KEYWORD_ONLY or list(ours)[position] == keyword


@pytest.mark.parametrize("name", ["chunk_gated_delta_rule", "chunk_kda", "chunk_gated_delta_rule2"])
def test_a_scale_may_be_a_tensor_and_is_read_at_each_call(name):
    function, scale = getattr(flashinfer_like, name), torch.tensor(0.5)
    for value in (0.5, 0.5, 2.0):
        assert torch.equal(
            function(X, X, X, scale=scale.fill_(value)), function(X, X, X, scale=value)
        )
    for wrong in (torch.ones(1), scale.to("meta"), scale.clone().requires_grad_()):
        with pytest.raises(TypeError, match="scale is a Tensor"):
            function(X, X, X, scale=wrong)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "stale", "remedy", "named"),
    [
        ("chunk_kda", {"output_state"}, {"output_final_state": True}, "output_final_state"),
        (
            "chunk_gated_delta_rule2",
            {"output_state"},
            {"output_final_state": True},
            "output_final_state",
        ),
        ("chunk_gated_delta_rule", {"batch_invariant"}, {}, "output_state"),
    ],
)
def test_a_pool_that_would_stay_stale_draws_a_warning(name, stale, remedy, named):
    function, pool = getattr(flashinfer_like, name), torch.ones(3, 2, 16, 16)
    given = {"initial_state": pool, "state_indices": torch.tensor([1])}
    given |= {key: pool if key == "output_state" else True for key in stale}
    for _ in range(2):
        with pytest.warns(UserWarning, match=named) as caught:
            function(X, X, X, **given)
        assert caught[0].filename == __file__
    assert (pool == 1).all()
    function(X, X, X, **given | remedy | {"output_state": pool})
    assert (pool[1] != 1).any()
