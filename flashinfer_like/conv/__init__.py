"""The steps of a call to `causal_conv1d`."""
