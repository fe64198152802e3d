"""The base class of sampler settings, and their validation against a model's parameters."""

from collections.abc import Iterator, Sequence
from itertools import islice

from pydantic import BaseModel, ConfigDict

from sledge.errors import InvalidJobError, Problem
from sledge.spec.compatibility import ParameterTraits
from sledge.spec.limits import MAX_LISTED_PROBLEMS

SettingErrors = Iterator[tuple[str, str | None]]
"""Pairs of a JSON path relative to the settings object and an error message, or None if the check passed."""


class MethodSettings(BaseModel):
    """Base class of the settings of one MCMC method."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @property
    def needs_gradient(self) -> bool:
        """Whether the method evaluates the gradient of the log density."""
        return False

    @property
    def needs_value(self) -> bool:
        """Whether the method evaluates the log density without its gradient.

        On a model with `int` parameters every method does, regardless of this property.
        """
        return not self.needs_gradient

    @property
    def uses_reflection(self) -> bool:
        """Whether the method samples on the constrained scale and reflects trajectories at the bounds."""
        return False

    @property
    def saves_momentum(self) -> bool:
        """Whether each draw's initial momentum is stored as a sampler statistic."""
        return False

    def iter_errors(self, parameters: Sequence[ParameterTraits]) -> SettingErrors:
        """Check the settings against each other and `parameters`, and yield (path, message or None) pairs."""
        return iter(())


def check_sampler_compatibility(settings: MethodSettings, parameters: Sequence[ParameterTraits]) -> None:
    """Raise `InvalidJobError` if `settings` conflict with each other or with the model's `parameters`."""
    errors = settings.iter_errors(parameters)
    all_problems = (Problem(detail, f"/sampler/{path}") for path, detail in errors if detail)
    if problems := list(islice(all_problems, MAX_LISTED_PROBLEMS)):
        raise InvalidJobError(*problems)
