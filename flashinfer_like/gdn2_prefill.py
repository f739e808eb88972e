"""GDN-2 prefill, under FlashInfer's module path."""

from flashinfer_like.kda_prefill import chunk_gated_delta_rule2

__all__ = ["chunk_gated_delta_rule2"]
