"""Simulated participants, and the recovery and power of a planned study."""
