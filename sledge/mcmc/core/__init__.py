"""Chain state, and the native building blocks that adaptation and transition kernels share."""
