"""Merging of dataset columns into a spec's `data` during validation and execution. Stored specs omit them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Set

from sledge.errors import InvalidJobError, Problem
from sledge.spec.job import ModelJobSpec

from .table import Column


def attach_columns[Spec: ModelJobSpec](spec: Spec, columns: Iterable[Column]) -> Spec:
    """Return a copy of `spec` with `columns` added to `data`. Raise `InvalidJobError` on a name collision."""
    columns_by_name = {column.metadata.name: column for column in columns}
    for name in sorted(columns_by_name.keys() & spec.data.keys()):
        detail = f"'{name}' is both a key of `data` and a column of the dataset; rename one of them"
        raise InvalidJobError(Problem(detail, f"/data/{name}"))
    return spec.model_copy(update={"data": spec.data | columns_by_name})


def detach_columns[Spec: ModelJobSpec](spec: Spec) -> tuple[Spec, list[Column]]:
    """Split `spec` into the spec as submitted, with inline data only, and its dataset columns."""
    inline_data = {name: value for name, value in spec.data.items() if not isinstance(value, Column)}
    columns = [value for value in spec.data.values() if isinstance(value, Column)]
    return spec.model_copy(update={"data": inline_data}), columns


def match_columns_ignoring_case(data: Mapping[str, object], required_names: Set[str]) -> dict[str, Column]:
    """Map each of `required_names` missing from `data` to the only unused column that differs just in case.

    Single-letter names are not matched, because models distinguish `n` from `N`.
    """
    unused_columns = defaultdict(list)
    for name, value in data.items():
        if isinstance(value, Column) and name not in required_names and len(name) > 1:
            unused_columns[name.lower()].append(value)
    matches = {name: unused_columns[name.lower()] for name in sorted(required_names - data.keys())}
    return {
        name: Column(
            candidates[0].metadata.model_copy(update={"name": name}), candidates[0].rows, candidates[0].load
        )
        for name, candidates in matches.items()
        if len(candidates) == 1
    }
