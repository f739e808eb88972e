"""The steps of a call to `flashinfer_like.attention_residuals`."""
