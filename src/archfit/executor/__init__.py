"""Run GPU kernels on the CPU: translate PTX or AMD's LLVM IR, and run a fiber for each thread."""
