"""The exception hierarchy for user errors. Each carries problems with a cause and a location."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from string.templatelib import Interpolation, Template, convert

ElementIndex = tuple[int, ...]
"""A 0-based index for each dimension. Fewer indices than dimensions select a subarray."""


@dataclass(frozen=True)
class DataElement:
    """An element of a user-supplied variable. It prints in Stan's 1-based notation, as in `y[2, 1]`."""

    name: str
    index: ElementIndex = ()

    def to_pointer(self, root: str) -> str:
        """Return the JSON pointer to this element, within the object at the pointer `root`."""
        escaped_name = self.name.replace("~", "~0").replace("/", "~1")
        return "/".join([root, escaped_name, *map(str, self.index)])

    def __str__(self) -> str:
        subscripts = ", ".join(str(index + 1) for index in self.index)
        return f"{self.name}[{subscripts}]" if subscripts else self.name


@dataclass(frozen=True)
class Problem:
    """One error: a message, a JSON pointer into the job, and a 1-based line and column in any model text."""

    detail: str
    pointer: str
    line: int | None = None
    column: int | None = None
    source_line: str | None = None
    template: Template | None = field(default=None, compare=False, repr=False, kw_only=True)
    """The t-string that `detail` was rendered from, if any. It is internal, and never serialized."""

    @classmethod
    def from_template(
        cls,
        template: Template,
        pointer: str,
        line: int | None = None,
        column: int | None = None,
        source_line: str | None = None,
    ) -> Problem:
        """Create a problem from a t-string, so that `substitute` can replace the values in its message."""
        return cls(render_template(template), pointer, line, column, source_line, template=template)

    def substitute(self, replacer: Callable[[object], object | None]) -> Problem:
        """Re-render the message with `replacer(value)` for each interpolated value; None keeps the value."""
        if self.template is None:
            return self
        parts = list(self.template)
        for index, part in enumerate(parts):
            if isinstance(part, Interpolation) and (replacement := replacer(part.value)) is not None:
                parts[index] = Interpolation(replacement)
        template = Template(*parts)
        return replace(self, detail=render_template(template), template=template)


def render_template(template: Template) -> str:
    """Format the t-string `template` as the equivalent f-string would be."""
    return "".join(
        part if isinstance(part, str) else format(convert(part.value, part.conversion), part.format_spec)
        for part in template
    )


def format_number(number: float) -> str:
    """Format `number` for an error message: integers without ".0", and "NaN", "Inf" or "-Inf" as in Stan."""
    if math.isfinite(number):
        return repr(float(number)).removesuffix(".0")
    return "NaN" if math.isnan(number) else "Inf" if number > 0 else "-Inf"


class SledgeError(Exception):
    """The base class of errors that are reported to the user, as a list of `problems`."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__("; ".join(problem.detail for problem in problems))
        self.problems = problems


class InvalidJobError(SledgeError):
    """The model, data or settings failed validation, before any statement of the model ran."""


class RunError(SledgeError):
    """The job failed during compilation or execution."""
