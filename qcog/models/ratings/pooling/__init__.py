"""Hierarchical fits, in which participants' parameters are drawn from a population."""
