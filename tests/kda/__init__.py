"""The correctness suite of the prefill with per-channel gates."""
