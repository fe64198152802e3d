"""Memory limits of a compiled model, in 8-byte elements. Only the pages that it accesses become resident."""

MAX_STATIC_ELEMENTS = 2**29
"""Per chain: the variables whose sizes are compile-time constants, including their gradients."""
MAX_DYNAMIC_ELEMENTS = 2**27
"""Per chain: the dynamically sized variables and, separately, the tape of loops with variable trip counts."""
MAX_PRECOMPUTED_ELEMENTS = 2**26
"""Values precomputed from the data. Beyond this limit they are recomputed on every evaluation."""
