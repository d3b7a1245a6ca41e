"""Compiling the package's own routines ahead of their first use. The tables are kept in this folder."""
