"""Retarget the LLVM IR of a HIP or Triton kernel from an AMD GPU to the host."""
