"""Stan's operators, and its functions of scalars and containers."""
