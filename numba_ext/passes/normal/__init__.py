"""Passes that bring a kernel into the form that the others expect."""
