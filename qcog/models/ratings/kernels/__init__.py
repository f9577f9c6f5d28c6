"""Compiled loops. An array of candidates has one column for each, indexed by i in every kernel."""
