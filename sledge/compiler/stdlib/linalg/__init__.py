"""Stan's linear algebra: products, decompositions, linear solves and covariance functions."""
