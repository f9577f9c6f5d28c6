"""The uncertainty of a fit: intervals for its parameters, and predictive checks."""
