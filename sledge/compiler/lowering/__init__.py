"""Lowering from the typed Stan AST to the loop IR."""
