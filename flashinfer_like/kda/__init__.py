"""The parts behind `flashinfer_like.kda_prefill`."""
