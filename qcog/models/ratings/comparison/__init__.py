"""Comparison of models of the same ratings, and the test of interference."""
