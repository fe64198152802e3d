"""Transition kernels. Each method is one module, with its native transition and its `Sampler`."""
