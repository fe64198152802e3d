"""A union-find over index domains, with the evidence that a program tells the positions of one apart."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from sledge.frontend.stan.ast import Location


class IndexDomain:
    """A set of positions: those along an axis of a container, or those that an int may index."""

    def __init__(self) -> None:
        self.parent = self

    def find_root(self) -> IndexDomain:
        """Return the representative of the domains that were unified with this one."""
        domain = self
        while domain.parent is not domain:
            domain.parent = domain.parent.parent
            domain = domain.parent
        return domain


class OrderUse(NamedTuple):
    """A construct that depends on the order of a domain. `usage` is a clause that describes it."""

    location: Location
    usage: str


class DomainGraph:
    """Collects facts about domains in any order, and resolves them once all are unified."""

    def __init__(self) -> None:
        self._marks: list[tuple[IndexDomain, OrderUse]] = []
        self._selections: list[tuple[object, IndexDomain, str, OrderUse]] = []
        self._flows: list[tuple[IndexDomain, IndexDomain]] = []
        self._sequences: list[tuple[IndexDomain, OrderUse]] = []
        self._sequence_flows: list[tuple[IndexDomain, IndexDomain]] = []
        self._reference_coded: list[IndexDomain] = []
        self._reference_tests: list[tuple[IndexDomain, OrderUse]] = []
        self._upper_bound_tests: list[tuple[IndexDomain, IndexDomain, OrderUse]] = []

    def unify(self, first: IndexDomain, second: IndexDomain) -> None:
        second.find_root().parent = first.find_root()

    def mark(self, domains: Iterable[IndexDomain], location: Location, usage: str) -> None:
        """Record that the construct at `location` depends on the order of each of `domains`."""
        self._marks += [(domain, OrderUse(location, usage)) for domain in domains]

    def add_flow(self, source: IndexDomain, destination: IndexDomain) -> None:
        """Record that `destination` is ordered if `source` is, as a vector is if a part of it is."""
        self._flows.append((source, destination))

    def mark_sequence(self, domains: Iterable[IndexDomain], location: Location, usage: str) -> None:
        """Record that the values along each of `domains` are arranged by position, as sorted ones are."""
        self._sequences += [(domain, OrderUse(location, usage)) for domain in domains]

    def add_sequence_flow(self, source: IndexDomain, destination: IndexDomain) -> None:
        """Record that `destination` is a sequence if `source` is, as a slice of a sorted vector is."""
        self._sequence_flows.append((source, destination))

    def add_selection(
        self, domain: IndexDomain, kind: Literal["position", "range", "stride"], text: str, location: Location
    ) -> None:
        """Record a constant index, slice or stride, written as `text`.

        One of each `kind` only singles out a reference level. A second, different one compares positions.
        """
        use = OrderUse(location, f"the program selects more than one {kind} of its levels by number")
        self._selections.append((kind, domain, text, use))

    def add_offset(self, counter: IndexDomain, result: IndexDomain, text: str, location: Location) -> None:
        """Record that the expression `text` computes a position in `result` from the loop variable `counter`.

        Two different positions in one domain, such as `t` and `t - 1`, relate each level to its neighbor.
        """
        use = OrderUse(location, "an index is offset from one level to another")
        self._selections += [(counter, counter, "", use), (counter, result, text, use)]
        self.add_flow(counter, result)

    def add_reference_coding(self, levels: IndexDomain, others: IndexDomain, location: Location) -> None:
        """Record that `g - 1` maps `levels` to `others`, the levels other than the first."""
        self._reference_coded.append(levels)
        self.add_offset(levels, others, "- 1", location)
        self.add_flow(others, levels)

    def add_reference_test(self, levels: IndexDomain, location: Location, usage: str) -> None:
        """Record a test for the first of `levels`. It needs an order unless they are reference-coded."""
        self._reference_tests.append((levels, OrderUse(location, usage)))
        self.add_selection(levels, "position", "1", location)

    def add_upper_bound_test(
        self, levels: IndexDomain, extent: IndexDomain, location: Location, usage: str
    ) -> None:
        """Record a test such as `g > J`. It needs an order unless `extent`, which `J` counts, is `levels`."""
        self._upper_bound_tests.append((levels, extent, OrderUse(location, usage)))

    def resolve_uses(self, domains: Sequence[IndexDomain]) -> list[OrderUse | None]:
        """Return, for each of `domains`, a construct that depends on its order, or None."""
        uses = {domain.find_root(): use for domain, use in reversed(self._sequences)}
        _propagate_uses(uses, [*self._flows, *self._sequence_flows])
        coded_roots = {domain.find_root() for domain in self._reference_coded}
        tests = [test for test in self._reference_tests if test[0].find_root() not in coded_roots]
        tests += [
            (levels, use)
            for levels, extent, use in self._upper_bound_tests
            if levels.find_root() is not extent.find_root()
        ]
        for domain, use in (*self._marks, *tests):
            uses.setdefault(domain.find_root(), use)
        first_texts: dict[tuple[object, IndexDomain], str] = {}
        for key, domain, text, use in self._selections:
            if first_texts.setdefault((key, domain.find_root()), text) != text:
                uses.setdefault(domain.find_root(), use)
        _propagate_uses(uses, self._flows)
        return [uses.get(domain.find_root()) for domain in domains]


def _propagate_uses(
    uses: dict[IndexDomain, OrderUse], flows: Iterable[tuple[IndexDomain, IndexDomain]]
) -> None:
    """Add to `uses` every root domain that `flows` make reachable from one of its keys."""
    destinations = defaultdict[IndexDomain, list[IndexDomain]](list)
    for source, destination in flows:
        destinations[source.find_root()].append(destination.find_root())
    ordered = list(uses)
    for source in ordered:
        for destination in destinations[source]:
            if destination not in uses:
                uses[destination] = uses[source]
                ordered.append(destination)
