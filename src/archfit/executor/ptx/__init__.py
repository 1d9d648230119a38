"""Parse PTX, and translate it to LLVM IR for the host."""
