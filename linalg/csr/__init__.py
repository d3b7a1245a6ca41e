"""Compressed sparse rows, and arithmetic on them."""
