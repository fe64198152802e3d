"""Durable storage: blob stores, and the job and dataset records in them."""
