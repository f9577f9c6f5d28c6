"""A mixture model of ratings: classes in pure states on shared projectors, and response styles."""
