"""From statements to LLVM IR, and on to machine code or PTX."""
