"""From triplets to matrices."""
