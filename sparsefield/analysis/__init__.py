"""Which cells a loop touches, and whether two of its iterations may meet in one.

It knows no IR and no Numba. A client writes each index as a `polynomials.Polynomial` of its own values, says
in an `intervals.Box` which of those move and how far, and asks `meeting`. Where the answer depends on
run-time values it is a condition, for the client to test once before the loop.
"""
