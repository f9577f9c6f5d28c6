"""Density matrices and shared projectors, for the models of counts, ratings and updates."""
