"""Substitution of the values in a problem's message."""

from sledge.errors import DataElement, Problem


def rename_element(value):
    return "row 4" if isinstance(value, DataElement) else None


def test_substitution_replaces_only_the_selected_interpolations():
    element, limit = DataElement("y", (3,)), 12345
    problem = Problem.from_template(t"{element} is {'y[4]'!r}; the limit is {limit:,}", "/data/y/3")

    substituted = problem.substitute(rename_element)

    assert problem == Problem("y[4] is 'y[4]'; the limit is 12,345", "/data/y/3")
    assert substituted == Problem("row 4 is 'y[4]'; the limit is 12,345", "/data/y/3")
    assert substituted.substitute(rename_element) == substituted


def test_substitution_leaves_a_message_without_a_template_unchanged():
    assert Problem("y[4] is null", "/data/y/3").substitute(rename_element).detail == "y[4] is null"
