"""One file per module of the payload: the generator takes every `SPEC` defined here."""
