"""Rank normalization: each draw is replaced by the normal quantile of its rank among its column's draws."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from sledge.diagnostics.arrays import Floats, Indices, pool_chains


def make_normal_score_table(count: int) -> Floats:
    """Tabulate Blom's normal scores for ranks 1, 1.5, 2, ..., `count`.

    Half ranks are the mean ranks of ties.
    """
    lower_half = ndtri((np.arange(2, count + 1) / 2 - 3 / 8) / (count + 1 / 4))
    return np.concatenate([lower_half, [0.0], -lower_half[::-1]])


@dataclass(frozen=True)
class Ranking:
    """Each column's values in ascending order, with the flat index of each value in the original batch."""

    sorted_values: Floats
    source_indices: Indices
    shape: tuple[int, ...]

    @classmethod
    def from_draws(cls, draws: Floats) -> Self:
        """Sort the pooled chains of each column of `draws`."""
        order = _flatten_indices(np.argsort(pool_chains(draws), axis=1))
        return cls(draws.take(order), order, draws.shape)

    def fold_about_median(self) -> Ranking:
        """Rank by distance from the median, for the folded R-hat, which detects scale differences."""
        count = self.sorted_values.shape[1]
        distances = self.sorted_values / 2  # Halved to prevent overflow in the differences.
        distances -= (distances[:, [(count - 1) // 2]] + distances[:, [count // 2]]) / 2
        np.abs(distances, out=distances)
        # The distances decrease and then increase. Reversing the first run reduces the stable sort to one
        # merge.
        run_order = np.concatenate([np.arange(count // 2)[::-1], np.arange(count // 2, count)])
        order = _flatten_indices(
            run_order.take(np.argsort(distances.take(run_order, axis=1), axis=1, kind="stable"))
        )
        return Ranking(distances.take(order), self.source_indices.take(order), self.shape)

    def compute_normal_scores(self, score_table: Floats) -> Floats:
        """Look up the normal score of each draw's rank in `score_table`, in the draws' shape."""
        scores = np.empty(self.sorted_values.size)
        scores[self.source_indices] = score_table[::2]
        tie_indices, tie_scores = self._find_ties(score_table)
        scores[self.source_indices.take(tie_indices)] = tie_scores
        scores[self.source_indices.take(tie_indices + 1)] = tie_scores
        return scores.reshape(self.shape)

    def _find_ties(self, score_table: Floats) -> tuple[Indices, Floats]:
        """Return the flat indices of sorted values equal to the next, and their mean-rank scores."""
        equals_next = np.zeros(self.sorted_values.shape, dtype=bool)
        np.equal(self.sorted_values[:, :-1], self.sorted_values[:, 1:], out=equals_next[:, :-1])
        tie_indices = np.flatnonzero(equals_next)
        run_starts = np.flatnonzero(np.diff(tie_indices, prepend=-2) > 1)
        run_lengths = np.diff(run_starts, append=len(tie_indices))
        first_ranks = tie_indices[run_starts] % self.sorted_values.shape[1]
        return tie_indices, np.repeat(score_table[2 * first_ranks + run_lengths], run_lengths)


def _flatten_indices(order: Indices) -> Indices:
    """Convert the per-row indices `order` in place to flat indices, which NumPy gathers faster."""
    row_count, row_length = order.shape
    order += row_length * np.arange(row_count)[:, None]
    return order
