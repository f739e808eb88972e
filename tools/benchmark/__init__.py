"""The parts of tools/bench.py. `shapes`, `inputs` and `timing` also serve other scripts."""
