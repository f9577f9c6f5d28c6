"""The search for certificates. It uses heuristics, since the checker verifies its output."""
