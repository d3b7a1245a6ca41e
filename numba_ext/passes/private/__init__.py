"""Passes that give each thread memory of its own for updates that commute."""
