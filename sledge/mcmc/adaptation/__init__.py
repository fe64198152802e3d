"""Warm-up algorithms: step size and mass matrix adaptation, window statistics and the schedule."""
