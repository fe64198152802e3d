"""Execution of a run: initialization, the warm-up state machine, threads and snapshots."""
