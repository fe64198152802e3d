"""The Stan language: AST, parser, type checker and printer."""
