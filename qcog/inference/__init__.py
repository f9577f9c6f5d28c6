"""Statistical inference that every model shares."""
