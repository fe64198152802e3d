"""Reverse-mode automatic differentiation, as a source-to-source transformation of the loop IR."""
