"""Passes that find the blocks of a sparse tree less often."""
