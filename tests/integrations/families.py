"""What the tests of the transformers adapter share."""

import logging

import pytest

from flashinfer_like.cli.bench import packages

WITHOUT_FLA = pytest.mark.skipif(
    packages.installed("fla"),
    reason="compares with transformers' PyTorch functions, which an installed FLA replaces",
)

_DENSE = {"intermediate_size": 64}
# Every token uses every expert, so that rounding cannot flip a router's choice.
_EXPERTS = {
    "num_experts": 2,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 32,
    "experts_implementation": "eager",
}
_INDEXER = {
    "indexer_n_heads": 1,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 32,
    "indexer_budget": 256,
    "indexer_compress_ratio": 64,
}
MODELS = {
    "qwen3_5": ("Qwen3_5TextConfig", _DENSE),
    "qwen3_next": ("Qwen3NextConfig", _DENSE | _EXPERTS),
    "qwen3_5_moe": ("Qwen3_5MoeTextConfig", _EXPERTS),
    "qwen4_exp": ("Qwen4ExpTextConfig", _EXPERTS | _INDEXER),
    "olmo_hybrid": ("OlmoHybridConfig", _DENSE | {"pad_token_id": None, "eos_token_id": None}),
    # These three came after transformers 5.17.
    "qwen4": ("Qwen4TextConfig", _DENSE),
    "qwen4_moe": ("Qwen4MoeTextConfig", _EXPERTS | _INDEXER),
    "lara_mini": ("LaraMiniConfig", _DENSE | _EXPERTS),
}


def warnings_of(caplog):
    ours = (record for record in caplog.records if record.name.startswith("flashinfer_like.int"))
    return [record.getMessage() for record in ours if record.levelno == logging.WARNING]
