"""The correctness suite of attention residuals."""
