"""The code that a verdict depends on. It uses exact arithmetic only, and no solver."""
