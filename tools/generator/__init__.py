"""Turns the specs and the authored kernel sources into the payload."""
