"""Saved results, checkpoints and the output directory."""
