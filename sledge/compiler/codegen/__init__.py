"""Code generation: loop vectorization, emission of LLVM IR, and JIT compilation to machine code."""
