"""What lies between `varlen_attention` and its launchers."""
