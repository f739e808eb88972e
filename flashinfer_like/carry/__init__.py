"""Finds the sequences that cross a rank's edges, and folds the maps that carry their states."""
