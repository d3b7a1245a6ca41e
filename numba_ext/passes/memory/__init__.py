"""Passes that remove accesses, move them out of loops, or make them plain."""
