"""Sequences that span ranks, on real processes."""
