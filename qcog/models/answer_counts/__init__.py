"""Quantum, classical and user-defined models of counts of answer sequences."""
