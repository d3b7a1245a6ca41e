"""Running the iterations of a loop in masked vector lanes. `choice` is the pass."""
