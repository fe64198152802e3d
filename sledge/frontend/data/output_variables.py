"""The output variables of a program: parameters, transformed parameters and generated quantities."""

from dataclasses import dataclass
from typing import Literal

from sledge.frontend.stan.ast import Declaration, Program
from sledge.frontend.stan.types import Type

from .abstract_value import get_static_shape
from .evaluator import ConstantEvaluator

OutputBlock = Literal["parameters", "transformed_parameters", "generated_quantities"]
_OUTPUT_BLOCKS: tuple[OutputBlock, ...] = ("parameters", "transformed_parameters", "generated_quantities")


@dataclass(frozen=True)
class DeclaredOutput:
    """An output variable, as far as its declaration and the data determine it before compilation."""

    name: str
    block: OutputBlock
    type: Type
    shape: tuple[int, ...] | None
    """None if it depends on absent data, or on transformed data that statements compute."""


def get_output_variables(evaluator: ConstantEvaluator) -> list[DeclaredOutput]:
    """Return the output variables of `evaluator.program` in declaration order, with their shapes."""
    with evaluator.open_scope(with_transformed_data=True):
        return [
            DeclaredOutput(
                declaration.name,
                block,
                declaration.type,
                get_static_shape(evaluator.evaluate_shape(declaration)),
            )
            for block, declaration in get_output_declarations(evaluator.program)
        ]


def get_output_declarations(program: Program) -> list[tuple[OutputBlock, Declaration]]:
    """Return the top-level declarations of the output blocks, each with the name of its block."""
    return [
        (block, statement)
        for block in _OUTPUT_BLOCKS
        for statement in getattr(program, block)
        if isinstance(statement, Declaration)
    ]
