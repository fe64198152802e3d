"""Pydantic models of the API's requests and responses, with the user-visible defaults and limits.

The `*limits` modules also hold the service's fixed timeouts and buffer sizes. The tuning constants of an
algorithm, such as warm-up windows and diagnostic thresholds, are defined next to that algorithm.
"""
