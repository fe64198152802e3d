"""From a user's model and data to a type-checked AST and validated arrays."""
