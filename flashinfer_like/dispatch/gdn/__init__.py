"""The planners of GDN prefill and decode."""
