"""Models of one person's probability ratings: beliefs, responses and their fit."""
