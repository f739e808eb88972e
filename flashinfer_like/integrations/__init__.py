"""Adapters for flash-linear-attention's convention, transformers, vLLM and SGLang.

`fla` has functions that stand in for FLA's, and `transformers.enable()` switches that library's
models to these kernels. For a server, set FLASHINFER_LIKE_VLLM=1 or FLASHINFER_LIKE_SGLANG=1.
Importing this package imports no engine and changes none.
"""
