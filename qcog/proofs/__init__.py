"""Exact proofs, counterexamples and bounds, found numerically and verified exactly."""
