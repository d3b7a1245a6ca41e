"""Layouts, node kinds and the runtime's own code, written in the kernel language."""
