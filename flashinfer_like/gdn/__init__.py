"""The steps of a GDN prefill call. `flashinfer_like.gdn_prefill` is the public face."""
