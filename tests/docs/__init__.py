"""Tests of the manual. test_manual.py describes the convention that pages follow."""
