"""A shared evidence projector for a population's updates, and the classical rules of updating."""
