"""The levels that columns share, and the messages about an unknown level or a missing order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sledge.frontend.stan.errors import format_name_suggestion
from sledge.tables.column_data import Ints, quote_text

LEVELS_POINTER = "/levels"
_MAX_LISTED_LABELS = 8

LevelOrders = Mapping[str, Sequence[str]]
"""The job field `levels`: the labels of each named column, in order."""


@dataclass(frozen=True)
class SharedLevels:
    """The levels of a set of columns that index the same values."""

    labels: tuple[str, ...]
    codes: Mapping[str, Ints]
    """For each column, the 1-based index into `labels` of each row."""
    has_order: bool
    """False if `labels` are merely sorted, so that no result may depend on their order."""


def format_order_error(column: str, labels: Sequence[str], usage: str) -> str:
    """Return the message for a model that needs the order of `labels`. `usage` is a clause that says why."""
    return (
        f"the order of the labels of '{column}' ({_format_labels(labels)}) matters, because {usage}; "
        f'give it in the job field `levels`, as in {{"{column}": ["first", "second", ...]}}'
    )


def format_label_suggestion(label: str, labels: Sequence[str]) -> str:
    """Return a message suffix with the item of `labels` that is nearest to `label`, or else a listing."""
    return format_name_suggestion(label, labels) or f"; the levels are {_format_labels(labels) or 'none'}"


def is_exchangeable(values: NDArray[Any]) -> bool:
    """Return whether reordering the levels along the axes of `values` would leave it unchanged."""
    parts = [values.ravel()]
    if values.ndim == 2 and values.shape[0] == values.shape[1]:
        parts = [values.diagonal(), values[~np.eye(len(values), dtype=bool)]]
    return all((part == part[:1]).all() for part in parts)


def _format_labels(labels: Sequence[str]) -> str:
    ellipsis = ", ..." if len(labels) > _MAX_LISTED_LABELS else ""
    return ", ".join(map(quote_text, labels[:_MAX_LISTED_LABELS])) + ellipsis
