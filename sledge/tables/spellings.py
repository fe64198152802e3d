"""Detection of near-duplicate levels, which differ only in case, spacing, character width or a final period.

'Cass' and 'CASS' are one county but 'AA' and 'Aa' are two genotypes, so the user must choose the policy.
"""

import unicodedata
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from sledge.spec.datasets import MAX_INSPECTED_LEVELS, SpellingPolicy

from .column_data import ColumnData, normalize_label, quote_text


def normalize_levels(column_data: ColumnData, policy: SpellingPolicy | None) -> ColumnData:
    """Apply the spelling `policy` to the near-duplicate levels of `column_data`.

    `merge` replaces each with its most frequent spelling, `keep` changes nothing, and None records the first
    near-duplicate as the column's `cell_error`.
    """
    if not column_data.texts or len(column_data.texts) > MAX_INSPECTED_LEVELS or policy == "keep":
        return column_data
    if column_data.is_date or column_data.has_numeric_type or column_data.cell_error:
        return column_data
    labels = list(map(normalize_label, column_data.texts))
    if column_data.is_mostly_numeric or len(set(map(_get_comparison_key, labels))) == len(set(labels)):
        return column_data
    counts = np.bincount(
        column_data.values[~np.isnan(column_data.values)].astype(np.intp), minlength=len(labels)
    )
    counts_by_key: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for label, count in zip(labels, counts.tolist(), strict=True):
        counts_by_key[_get_comparison_key(label)][label] += count
    canonical_labels = [counts_by_key[_get_comparison_key(label)].most_common(1)[0][0] for label in labels]
    if policy == "merge":
        return replace(column_data, texts=canonical_labels)
    index = next(index for index, label in enumerate(labels) if label != canonical_labels[index])
    reason = (
        f"and another row has {quote_text(canonical_labels[index])}. "
        "Upload the table with spellings=merge if such labels are one level, or else with spellings=keep"
    )
    return replace(column_data, cell_error=column_data.make_cell_error(index, reason))


def _get_comparison_key(label: str) -> str:
    """Normalize `label` so that near-duplicates compare equal."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().rstrip(".").split())
