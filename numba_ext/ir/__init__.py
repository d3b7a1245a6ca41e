"""The statements that the passes work on, their effects, and the verifier."""
