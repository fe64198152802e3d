"""The RQ worker."""
