"""The compact model: priors, a likelihood and derived values as JSON entries, expanded to a Stan AST."""
