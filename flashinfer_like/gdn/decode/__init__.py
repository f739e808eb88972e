"""What lies between `flashinfer_like.gdn_decode` and the launchers."""
