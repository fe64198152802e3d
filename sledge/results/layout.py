"""The mapping between variables and the columns of stored draws, and the lookup of elements by name."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, product
from math import prod
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from sledge.errors import InvalidJobError, Problem
from sledge.spec.error_messages import format_suggestion

STATISTICS_BLOCK = "sample_stats"
PARAMETERS_BLOCK = "parameters"
RESERVED_SUFFIX = "__"
"""Appended to a built-in name that collides with a model variable. Stan forbids names with this suffix."""

ValueKind = Literal["real", "int", "bool"]
Labels = tuple[tuple[str, ...] | None, ...]
"""The distinct labels of each axis in order; None for an unlabeled axis. Empty if no axis has labels."""

_INDEX_PATTERN = re.compile(r"\[(\d{1,18}(?:,\d{1,18})*)\]", re.ASCII)
_MAX_SUGGESTION_CANDIDATES = 1000


@dataclass(frozen=True)
class StoredVariable:
    """A variable stored in consecutive columns from `offset`, in row-major order.

    The fields are serialized.
    """

    name: str
    block: str
    shape: tuple[int, ...]
    kind: ValueKind
    offset: int = 0
    labels: Labels = ()
    constant: tuple[int, ...] = ()
    """The 0-based flat indices of the elements that are constant by construction."""

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def columns(self) -> range:
        return range(self.offset, self.offset + self.size)

    @property
    def axes(self) -> list[Sequence[str] | range]:
        """The coordinates of each axis: its labels, or else its 1-based indices."""
        labels = self.labels or (None,) * len(self.shape)
        return [
            axis_labels or range(1, size + 1) for axis_labels, size in zip(labels, self.shape, strict=True)
        ]

    def iter_element_names(self) -> Iterator[str]:
        """Yield the name of each element, such as `m[1,2]` or `a[Aitkin]`, in column order."""
        if not self.shape:
            return iter([self.name])
        format_index = str if len(self.shape) == 1 else _quote_if_ambiguous
        indices = product(*(map(format_index, axis) for axis in self.axes))
        return (f"{self.name}[{','.join(index)}]" for index in indices)

    def get_element(self, text: str) -> StoredVariable:
        """Return the element that `text` names, such as `m[1, 2]`, as a scalar variable."""
        name, flat_index = self._find_by_label(text) if any(self.labels) else self._find_by_index(text)
        constant = (0,) if flat_index in self.constant else ()
        return StoredVariable(name, self.block, (), self.kind, self.offset + flat_index, constant=constant)

    @cached_property
    def _element_indices(self) -> dict[str, int]:
        return {name: flat_index for flat_index, name in enumerate(self.iter_element_names())}

    def _find_by_label(self, text: str) -> tuple[str, int]:
        """Return the canonical name and flat index of the element that `text` names by its labels."""
        for name in (text, text.replace(", ", ",")):
            if name in self._element_indices:
                return name, self._element_indices[name]
        hint = format_suggestion(text, islice(self._element_indices, _MAX_SUGGESTION_CANDIDATES))
        raise _make_query_error(
            f"There is no {text}: the elements of '{self.name}' are indexed by label. {hint}"
        )

    def _find_by_index(self, text: str) -> tuple[str, int]:
        """Return the canonical name and flat index of the element that `text` names by 1-based indices."""
        index_match = _INDEX_PATTERN.fullmatch(text.replace(" ", "").removeprefix(self.name))
        index = [int(number) for number in index_match[1].split(",")] if index_match else [0]
        try:
            flat_index = int(np.ravel_multi_index([number - 1 for number in index], self.shape))
        except ValueError:
            reason = f"'{self.name}' has shape {list(self.shape)}, and indices start at 1"
            raise _make_query_error(f"There is no {text}: {reason}") from None
        return f"{self.name}[{','.join(map(str, index))}]", flat_index


@dataclass(frozen=True)
class DrawLayout:
    """The model variables and sampler statistics in a job's stored draws. The fields are serialized."""

    variables: tuple[StoredVariable, ...]
    has_all_parameters: bool
    """False if `keep` excluded a parameter."""

    @classmethod
    def from_variables(cls, variables: Iterable[StoredVariable], *, has_all_parameters: bool) -> Self:
        """Create a layout by assigning consecutive column offsets to `variables`."""
        packed: list[StoredVariable] = []
        for variable in variables:
            packed.append(replace(variable, offset=packed[-1].columns.stop if packed else 0))
        return cls(tuple(packed), has_all_parameters)

    @property
    def statistics(self) -> dict[str, StoredVariable]:
        return {variable.name: variable for variable in self.variables if variable.block == STATISTICS_BLOCK}

    @property
    def model_variables(self) -> dict[str, StoredVariable]:
        return {variable.name: variable for variable in self.variables if variable.block != STATISTICS_BLOCK}

    def select_variables(self, names: Sequence[str] = ()) -> list[StoredVariable]:
        """Resolve `names` to variables, elements (as scalars) or statistics.

        By default, return all model variables.
        """
        if not names:
            return list(self.model_variables.values())
        variables_by_name = self.statistics | self.model_variables
        suffixed_statistics = {
            name + RESERVED_SUFFIX: statistic for name, statistic in self.statistics.items()
        }
        selected = (
            replace(suffixed_statistics[name], name=name)
            if name in suffixed_statistics
            else _find_variable(name.strip(), variables_by_name)
            for name in names
        )
        return list({variable.name: variable for variable in selected}.values())

    def select_scalar(self, name: str, pointer: str) -> StoredVariable:
        """Resolve `name` to a single scalar, or raise `InvalidJobError` at the query parameter `pointer`."""
        try:
            [variable] = self.select_variables([name])
        except InvalidJobError as error:
            raise _make_query_error(str(error), pointer) from None
        if variable.size != 1:
            hint = "".join(
                f" Select one, such as {first}" for first in islice(variable.iter_element_names(), 1)
            )
            raise _make_query_error(f"'{name}' has {variable.size:,} elements.{hint}", pointer)
        return variable


def get_column_indices(variables: Iterable[StoredVariable]) -> NDArray[np.intp]:
    """Return the column index of every element of `variables`."""
    ranges = [np.arange(variable.offset, variable.offset + variable.size) for variable in variables]
    return np.concatenate(ranges) if ranges else np.empty(0, dtype=np.intp)


def get_column_names(variables: Iterable[StoredVariable]) -> list[str]:
    """Return the name of every element of `variables`."""
    return [name for variable in variables for name in variable.iter_element_names()]


def get_constant_mask(variables: Sequence[StoredVariable]) -> NDArray[np.bool_]:
    """Return a mask of the columns of `variables` that are constant by construction."""
    constant_columns = [
        variable.offset + flat_index for variable in variables for flat_index in variable.constant
    ]
    return np.isin(get_column_indices(variables), constant_columns)


def _quote_if_ambiguous(index: object) -> str:
    """JSON-quote a label that contains a comma or a quote, so that multi-index element names stay unique."""
    text = str(index)
    return json.dumps(text, ensure_ascii=False) if "," in text or '"' in text else text


def _find_variable(text: str, variables_by_name: dict[str, StoredVariable]) -> StoredVariable:
    """Return the variable or element that `text` names, or raise `InvalidJobError` with a suggestion."""
    name = text.partition("[")[0].strip()
    if name not in variables_by_name:
        raise _make_query_error(
            f"The job has stored no variable '{name}'. {format_suggestion(name, variables_by_name)}"
        )
    return variables_by_name[name] if name == text else variables_by_name[name].get_element(text)


def _make_query_error(detail: str, pointer: str = "/query/var") -> InvalidJobError:
    return InvalidJobError(Problem(detail, pointer))
