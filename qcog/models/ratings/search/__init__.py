"""The global search for one participant's parameters."""
