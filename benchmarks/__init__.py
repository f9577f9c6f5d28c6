"""Benchmarks of every feature against a peer or baseline: `python -m benchmarks`."""
