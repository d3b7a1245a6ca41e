"""Passes that add hints and polls to loops whose shape is settled."""
