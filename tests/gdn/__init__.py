"""The correctness suite of GDN prefill: one set of tests for every backend and route."""
