"""Fields and trees as Python objects."""
