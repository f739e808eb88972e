"""Adapters for FLA's convention, transformers, vLLM and SGLang. See docs/engines.md.

Importing this package imports no engine and changes none.
"""
