"""The payload's modules, one file for each family: the generator takes every `SPECS` here."""
