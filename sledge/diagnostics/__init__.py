"""Posterior summaries and MCMC convergence diagnostics on NumPy arrays.

Draws are a batch of scalar columns with shape (columns, chains, draws). Columns are independent, so a large
model can be passed to `summarize` in batches, joined by `Summary.concatenate` and checked by
`check_convergence`. An undefined statistic is NaN. No value in the draws causes an exception or a NumPy
warning.
"""

from sledge.diagnostics.autocorrelation import compute_autocorrelation
from sledge.diagnostics.convergence import ConvergenceReport, check_convergence
from sledge.diagnostics.energy import compute_bfmi
from sledge.diagnostics.histogram import compute_histogram
from sledge.diagnostics.inputs import (
    ESS_PER_CHAIN,
    R_HAT_LIMIT,
    ChainStatistics,
    ColumnDescriptor,
    ConvergenceWarning,
)
from sledge.diagnostics.quantiles import Intervals, compute_intervals
from sledge.diagnostics.settings import JobSettings, KernelSettings
from sledge.diagnostics.summary import Summary, summarize
from sledge.diagnostics.trace import decimate_trace

__all__ = [
    "ESS_PER_CHAIN",
    "R_HAT_LIMIT",
    "ChainStatistics",
    "ColumnDescriptor",
    "ConvergenceReport",
    "ConvergenceWarning",
    "Intervals",
    "JobSettings",
    "KernelSettings",
    "Summary",
    "check_convergence",
    "compute_autocorrelation",
    "compute_bfmi",
    "compute_histogram",
    "compute_intervals",
    "decimate_trace",
    "summarize",
]
