"""Stan's unsized types, and the interface through which the type checker sees library functions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, runtime_checkable

BaseType = Literal["int", "real", "vector", "row_vector", "matrix", "void"]

MAX_INT = 2**31 - 1
MIN_INT = -(2**31)

_BASE_RANKS = {"vector": 1, "row_vector": 1, "matrix": 2}


@dataclass(frozen=True)
class Type:
    """An unsized Stan type: `base`, in an array of `array_rank` dimensions."""

    base: BaseType
    array_rank: int = 0

    @property
    def rank(self) -> int:
        """The number of dimensions, including those of a vector or matrix."""
        return self.array_rank + _BASE_RANKS.get(self.base, 0)

    def accepts(self, other: Type) -> bool:
        """Return whether a value of type `other` is assignable to this type, with promotion from
        int to real.
        """
        is_promotion = (self.base, other.base) == ("real", "int")
        return self.array_rank == other.array_rank and (self.base == other.base or is_promotion)

    def __str__(self) -> str:
        return f"array[{',' * (self.array_rank - 1)}] {self.base}" if self.array_rank else self.base


INT = Type("int")
REAL = Type("real")
VECTOR = Type("vector")
ROW_VECTOR = Type("row_vector")
MATRIX = Type("matrix")
INT_ARRAY = Type("int", 1)
VOID = Type("void")


@dataclass(frozen=True)
class Domain:
    """The interval that each element of a distribution's argument must lie in. It never contains NaN."""

    description: str
    """Completes "must be ..." in an error message, as in "positive and finite"."""
    lower: float = -math.inf
    upper: float = math.inf
    open_lower: bool = False
    open_upper: bool = False
    upper_bound_argument: int | None = None
    """The index of the argument that is this one's upper bound, such as a binomial's number of trials."""


class Signature(Protocol):
    """The overloads of one library function."""

    @property
    def usage(self) -> str:
        """The overloads as text for error messages, such as `dot_product(vector, vector)`."""

    @property
    def domains(self) -> Sequence[Domain]:
        """The domain of each argument if this is a function of a univariate distribution, and otherwise
        empty.
        """

    def infer_result_type(self, arguments: Sequence[Type]) -> Type | None:
        """Return the result type for the types in `arguments`, or None if no overload accepts them."""


@runtime_checkable
class HigherOrderSignature(Protocol):
    """A signature whose first argument is a user-defined function.

    Its methods receive only the other arguments.
    """

    def get_function_argument_types(self, arguments: Sequence[Type]) -> tuple[Sequence[Type], Type]:
        """Return the argument types with which the user-defined function is called, and its required return
        type.
        """


Library = Mapping[str, Signature]
