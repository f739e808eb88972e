"""The correctness suite of attention: one set of tests for every kernel."""
