"""Tests of the convolution and the gated norm."""
