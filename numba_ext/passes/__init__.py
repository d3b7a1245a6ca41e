"""The passes. Each file opens with why its pass is sound and what it leaves alone."""
