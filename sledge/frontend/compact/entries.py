"""Parses the entries of a compact model and sorts them topologically."""

import heapq
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Literal, get_args

from sledge.errors import DataElement, InvalidJobError, Problem
from sledge.frontend.stan import ast
from sledge.frontend.stan.errors import make_source_error
from sledge.frontend.stan.fragments import parse_distribution, parse_expression
from sledge.spec.model import LikelihoodSpec, ModelSpec
from sledge.spec.settings import get_program_limits
from sledge.tables.identifiers import is_identifier

Section = Literal["priors", "likelihood", "derived", "log_density"]
RowOption = Literal["where", "weights", "right_censored", "left_censored"]

COMPACT_MODEL_POINTER = "/model"

_DISTRIBUTION_START = re.compile(r"\s*(\w+\s*\(|flat\b)")
"""Only `flat` may be written without parentheses."""


@dataclass(frozen=True, eq=False)
class ModelEntry:
    """One parsed key-value pair of a section, or the `log_density` expression."""

    section: Section
    key_source: ast.SourceString
    value_source: ast.SourceString
    key: ast.Expression | None
    value: ast.Expression
    """For a prior or a likelihood, the call of the distribution without its variate."""
    truncation: tuple[ast.Expression | None, ast.Expression | None] = (None, None)
    options: Mapping[RowOption, ast.Expression] = field(default_factory=dict)
    """The fields of a likelihood object other than `distribution`."""

    @property
    def variable(self) -> ast.Name:
        """The parameter or derived value that the key declares."""
        variable = ast.get_base_variable(self.key) if self.key else None
        assert variable
        return variable

    @property
    def name(self) -> str:
        return self.variable.name

    @property
    def sizes(self) -> list[ast.Expression | ast.Slice]:
        """The expressions in the key's brackets: lengths or grouping columns."""
        return self.key.indices if isinstance(self.key, ast.Indexed) else []

    def get_used_names(self) -> set[str]:
        """Return the names that the entry depends on, including those in `sizes`."""
        size_nodes = (node for size in self.sizes for node in ast.walk_preorder(size))
        return {node.name for node in (*size_nodes, *self.walk_nodes()) if isinstance(node, ast.Name)}

    def walk_nodes(self) -> Iterator[ast.Node]:
        """Yield the nodes of the value, the truncation bounds and the options, and a likelihood's key."""
        variate = self.key if self.section == "likelihood" else None
        for root in filter(None, (variate, self.value, *self.truncation, *self.options.values())):
            yield from ast.walk_preorder(root)


def parse_entries(model: ModelSpec, identifiers: Mapping[str, str]) -> list[ModelEntry]:
    """Parse every string of `model` once, and return the entries in dependency order.

    `identifiers` maps data keys and column headers, which a likelihood may use as its key, to variable names.
    """
    sections: dict[Section, Mapping[str, str | LikelihoodSpec] | None] = {
        "priors": model.priors,
        "likelihood": model.likelihood,
        "derived": model.derived,
    }
    items = [(section, *pair) for section, pairs in sections.items() for pair in (pairs or {}).items()]
    max_characters = get_program_limits().max_program_characters
    length_error = f"the model is too long: over {max_characters:,} characters"
    if sum(len(key) + _count_characters(value) for _, key, value in items) > max_characters:
        raise InvalidJobError(Problem(length_error, COMPACT_MODEL_POINTER))
    entries = [_parse_entry(section, key, value, identifiers) for section, key, value in items]
    if model.log_density is not None:
        source = ast.SourceString(f"{COMPACT_MODEL_POINTER}/log_density", model.log_density)
        if len(source.text) > max_characters:
            raise make_source_error(source, length_error)
        entries.append(ModelEntry("log_density", source, source, None, parse_expression(source)))
    return _sort_topologically(entries)


def index_definitions(entries: list[ModelEntry]) -> dict[str, ModelEntry]:
    """Return the priors and derived values by name. Raise InvalidJobError for a duplicate name."""
    definitions: dict[str, ModelEntry] = {}
    for entry in entries:
        if entry.section in ("priors", "derived") and definitions.setdefault(entry.name, entry) is not entry:
            detail = f"'{entry.name}' is already defined, in `{definitions[entry.name].section}`"
            raise make_source_error(entry.key_source, detail)
    return definitions


def _count_characters(value: str | LikelihoodSpec) -> int:
    return len(value) if isinstance(value, str) else sum(map(len, value.model_dump().values()))


def _parse_entry(
    section: Section, key_text: str, value: str | LikelihoodSpec, identifiers: Mapping[str, str]
) -> ModelEntry:
    pointer = DataElement(key_text).to_pointer(f"{COMPACT_MODEL_POINTER}/{section}")
    if section == "likelihood":
        key_source = ast.SourceString(pointer, identifiers.get(key_text, key_text))
        key = parse_expression(key_source)
    else:
        key_source = ast.SourceString(pointer, key_text)
        key = _parse_declaring_key(key_source)
    options = {}
    if isinstance(value, str):
        source = ast.SourceString(pointer, value)
    else:
        source = ast.SourceString(f"{pointer}/distribution", value.distribution)
        options = {
            name: parse_expression(ast.SourceString(f"{pointer}/{name}", text))
            for name in get_args(RowOption)
            if (text := getattr(value, name)) is not None
        }
    if section == "derived":
        return ModelEntry(section, key_source, source, key, parse_expression(source))
    if not _DISTRIBUTION_START.match(source.text):
        raise make_source_error(source, "expected a distribution, as in 'normal(0, 1)'")
    tilde = parse_distribution(source)
    return ModelEntry(section, key_source, source, key, tilde.density, (tilde.lower, tilde.upper), options)


def _parse_declaring_key(source: ast.SourceString) -> ast.Expression:
    """Parse the key of a prior or derived value: a name with at most one pair of brackets."""
    if not is_identifier(name := source.text.partition("[")[0].strip()):
        raise make_source_error(
            source,
            f"{name!r} cannot be a name: use letters, digits and '_', begin with a letter, "
            "and avoid Stan's reserved words",
        )
    key = parse_expression(source)
    if not isinstance(key.container if isinstance(key, ast.Indexed) else key, ast.Name):
        raise make_source_error(source, "the key must be a name, as in 'mu', 'beta[3]' or 'a[county]'")
    return key


def _sort_topologically(entries: list[ModelEntry]) -> list[ModelEntry]:
    """Order `entries` so that each follows the definitions it uses, and otherwise keep the user's order."""
    index_by_name = {name: entries.index(entry) for name, entry in index_definitions(entries).items()}
    sorter = TopologicalSorter(
        {
            index: sorted(index_by_name[name] for name in entry.get_used_names() & index_by_name.keys())
            for index, entry in enumerate(entries)
        }
    )
    try:
        sorter.prepare()
    except CycleError as error:
        first, *others = (entries[index] for index in reversed(error.args[1]))
        path = ", which uses ".join(f"'{entry.name}'" for entry in others)
        detail = f"'{first.name}' depends on itself: it uses {path}"
        raise make_source_error(first.value_source, detail) from None
    ordered, ready = [], list[int]()
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        sorter.done(index := heapq.heappop(ready))
        ordered.append(entries[index])
    return ordered
