"""The job pipeline: spec -> `PreparedJob` -> compiled model -> chains -> store.

`preparation` builds and validates the `PreparedJob`, and `execution` runs it through one module of `kinds`.
The API process uses only the first half and must not load LLVM or Numba, so this module imports nothing.
"""
