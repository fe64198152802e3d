"""Validation of data and initial values against a type-checked program, with one constant evaluator.

Modules, from high to low: `column_binding`, `static_checks` and `validation`; `level_order` and
`input_data`; `order_expressions`; `order_patterns`, `order_domains` and `levels`; `output_variables`;
`evaluator`; `functions`, `indexing` and `constraints`; `arrays`; `abstract_value`.
"""
