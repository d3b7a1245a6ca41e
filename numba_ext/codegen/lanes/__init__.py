"""LLVM vector code for a loop that runs in lanes. `control.lower_in_lanes` is the way in."""
