"""The steps of a call to `gated_rms_norm`."""
