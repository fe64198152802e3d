"""Translates the uses of text and date columns that need their labels: comparisons, ranks and `days`."""

from sledge.frontend.data.levels import format_label_suggestion
from sledge.frontend.stan import ast
from sledge.frontend.stan.errors import CompileError
from sledge.frontend.stan.types import REAL
from sledge.tables.column_data import normalize_label, quote_text
from sledge.tables.text_columns import encode_texts

from .data_block import DataBlockBuilder
from .nodes import make_number
from .terms import Axis, Term, require_level_order

_EQUALITY_OPERATORS = ("==", "!=")


class LabelTranslator:
    """Turns labels into level numbers, and dates into days. `group_axis` is as in DataBlockBuilder."""

    def __init__(self, data_block: DataBlockBuilder) -> None:
        self._data_block = data_block
        self._inference = data_block.inference

    def get_categorical_column(self, node: ast.Node) -> str | None:
        """Return the name in `node` if it is a column of labels, and otherwise None."""
        input_data = self._inference.input_data
        if isinstance(node, ast.Name) and self._inference.is_column(node) and input_data:
            return node.name if input_data.is_categorical(node.name) else None
        return None

    def is_label_comparison(self, call: ast.Call) -> bool:
        """Return whether `call` compares a name with a label, or two columns of labels."""
        if call.symbol not in (*_EQUALITY_OPERATORS, *ast.ORDER_OPERATORS):
            return False
        has_label = set(map(type, call.arguments)) == {ast.Name, ast.Label}
        return has_label or all(map(self.get_categorical_column, call.arguments))

    def translate_comparison(self, call: ast.Call, group_axis: Axis | None) -> list[Term]:
        """Return the operands of the label comparison `call` as level numbers, or as days."""
        columns = [node.name for node in call.arguments if isinstance(node, ast.Name)]
        is_ordering = call.symbol in ast.ORDER_OPERATORS
        if (is_ordering or len(columns) == 2) and all(map(self._is_date_column, columns)):
            return [self._convert_to_days(node, group_axis) for node in call.arguments]
        axis = self._data_block.declare_comparison_axis(columns)
        if is_ordering:
            require_level_order(call.location, axis, f"'{call.symbol}' compares them")

        def translate_operand(node: ast.Expression) -> Term:
            if isinstance(node, ast.Label):
                return resolve_label(node.location, node.text, axis)
            assert isinstance(node, ast.Name)
            return self._data_block.declare_level_indices(node.name, axis, group_axis)

        return [translate_operand(node).set_location(node.location) for node in call.arguments]

    def translate_ordered_column(self, node: ast.Expression, usage: str, group_axis: Axis | None) -> Term:
        """Return the level numbers of the column `node`. `usage` says why it needs an order."""
        assert isinstance(node, ast.Name)
        axis = self._data_block.declare_group_axis(node.name)
        require_level_order(node.location, axis, usage)
        return self._data_block.declare_level_indices(node.name, axis, group_axis).set_location(node.location)

    def translate_days(self, call: ast.Call, group_axis: Axis | None) -> Term:
        """Translate `days(column)` or `days('2026-01-31')`."""
        if len(call.arguments) != 1 or not isinstance(call.arguments[0], ast.Name | ast.Label):
            raise CompileError(call.location, "'days' takes one column of dates, or one quoted date")
        return self._convert_to_days(call.arguments[0], group_axis)

    def _is_date_column(self, name: str) -> bool:
        input_data = self._inference.input_data
        return input_data is not None and input_data.get_column_data(name).is_date

    def _convert_to_days(self, node: ast.Expression, group_axis: Axis | None) -> Term:
        if isinstance(node, ast.Name):
            return self._data_block.declare_days(node, group_axis).set_location(node.location)
        assert isinstance(node, ast.Label)
        date = encode_texts([node.text], detect_dates=True)
        if date.cell_error or not date.is_date:
            raise CompileError(node.location, f"{quote_text(node.text)} is not a date such as '2026-01-31'")
        return Term(make_number(float(date.to_days()[0])), REAL).set_location(node.location)


def resolve_label(location: ast.Location, label: str, axis: Axis) -> Term:
    """Return the 1-based index of `label` along `axis`, or 1 if the model is checked without data."""
    if axis.labels is None:
        return Term.from_int(1)
    if (label := normalize_label(label)) not in axis.labels:
        hint = format_label_suggestion(label, axis.labels)
        raise CompileError(location, f"{quote_text(label)} is not a level of '{axis.group}'{hint}")
    return Term.from_int(axis.labels.index(label) + 1)
