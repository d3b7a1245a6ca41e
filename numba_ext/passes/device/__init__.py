"""Passes for CUDA alone."""
