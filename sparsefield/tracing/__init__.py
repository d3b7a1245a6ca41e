"""The program being recorded, and the table of operations."""
