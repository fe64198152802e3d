"""The words that Stan does not allow as variable names."""

from typing import Final

_WORDS = """
    array auto break cholesky_factor_corr cholesky_factor_cov column_stochastic_matrix complex complex_matrix
    complex_row_vector complex_vector continue corr_matrix cov_matrix data else export extern false
    fatal_error for functions generated if in int matrix model ordered parameters positive_ordered print
    profile quantities real reject repeat return row_stochastic_matrix row_vector simplex static struct
    sum_to_zero_matrix sum_to_zero_vector target then transformed true tuple typedef unit_vector until var
    vector void while
"""

STAN_RESERVED_WORDS: Final = frozenset(_WORDS.split())
"""Grammar keywords, unsupported type names and reserved words. A test compares the set with the parser."""
