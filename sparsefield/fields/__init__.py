"""Fields: the node tree, its layout in memory, and the routines that change it."""
