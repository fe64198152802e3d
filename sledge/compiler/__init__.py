"""Compiles a typed Stan AST to machine code: lowering, loop IR, optimization passes, autodiff and codegen.

Only `codegen` and the modules that import it load LLVM.
"""
