"""Models of ratings, answer counts and belief updates."""
