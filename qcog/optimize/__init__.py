"""Optimizers, which see only an objective and never a model."""
