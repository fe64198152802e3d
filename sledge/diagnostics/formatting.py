"""Formatting of lists and counts in warning messages."""

from collections.abc import Iterable, Sequence

_MAX_NAMED_IN_MESSAGE = 3


def format_list(names: Iterable[object], count: int) -> str:
    """Format the first `names` of `count` items as 'a', 'a and b', or 'a, b, c and 7 more'."""
    # Name a single remaining item, because "and 1 more" would be no shorter.
    limit = count if count == _MAX_NAMED_IN_MESSAGE + 1 else _MAX_NAMED_IN_MESSAGE
    items = [str(name) for name in names][:limit]
    if count > len(items):
        items.append(f"{count - len(items):,} more")
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"


def format_chains(chains: Sequence[int]) -> str:
    """Format chain indices as 'chain 2' or 'chains 0 and 3'."""
    return f"{'chain' if len(chains) == 1 else 'chains'} {format_list(chains, len(chains))}"


def format_count(count: int, noun: str) -> str:
    """Format `count` with the singular or plural of `noun`: '1 draw', '1,200 draws'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_alternatives(options: Sequence[str]) -> str:
    """Format the imperative clauses `options` as the sentence 'A.', 'A, or b.' or 'A; b; or c.'."""
    separator = "; " if len(options) > 2 else ", "
    text = separator.join([*options[:-1], f"or {options[-1]}"]) if len(options) > 1 else options[0]
    return f"{text[0].upper()}{text[1:]}."
