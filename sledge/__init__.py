"""Sledge: MCMC as a service."""
