"""User-defined rating models: Python functions, and QuTiP states with projectors."""
