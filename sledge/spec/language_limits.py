"""Fixed limits on a Stan program. The configurable ones are in `settings.ProgramLimits`."""

MAX_INLINED_NODES = 50_000
"""User-defined functions are inlined at every call site. This bounds the node count of all the copies."""
MAX_INLINED_DEPTH = 1_000
"""The statement and expression nesting depth, summed over the inlining stack. A short function adds 6."""
MAX_DYNAMIC_RECURSION_CALLS = 64
"""The calls inlined for a recursion whose depth is unknown at compile time, divided among its branches."""

MAX_PRINTED_ELEMENTS = 100
"""The number of elements of one container that `print` shows."""
MAX_PRINTED_CHARACTERS = 2_000
"""Per line."""

MAX_DIMENSIONS = 16
"""The maximum rank of a variable: array dimensions plus vector or matrix dimensions."""

MAX_EVALUATED_ELEMENTS = 30_000_000
"""The element budget of one static check of data against a model. The remaining checks happen at run time."""
