"""Element labels and constant elements, in the draw layout and in the report."""

import json

import numpy as np
import pytest

from sledge.diagnostics import ChainStatistics
from sledge.errors import InvalidJobError
from sledge.results.layout import PARAMETERS_BLOCK, DrawLayout, StoredVariable, get_column_names
from sledge.results.report import SamplerStatistics, make_report
from tests.results.support import LABELS, store_draws

A = StoredVariable("a", PARAMETERS_BLOCK, (len(LABELS),), "real", labels=(LABELS,))
M = StoredVariable("m", PARAMETERS_BLOCK, (2, 2, 2), "real", labels=(("a,b", "a"), ("c", "b,c"), None))
LAYOUT = DrawLayout.from_variables([A, M], has_all_parameters=True)


def test_element_names_are_unique_and_selectable():
    names = get_column_names(LAYOUT.variables)

    assert names[: len(LABELS)] == [f"a[{label}]" for label in LABELS]
    assert [variable.offset for variable in LAYOUT.select_variables(names)] == list(range(len(names)))
    assert LAYOUT.select_variables(["m[a, c, 2]"])[0].name == "m[a,c,2]"


def test_labeled_element_cannot_be_selected_by_numeric_index():
    assert LAYOUT.select_variables(["a[2]"])[0].offset == LABELS.index("2") != 1
    with pytest.raises(InvalidJobError, match="are indexed by label"):
        LAYOUT.select_variables(["a[1]"])
    with pytest.raises(InvalidJobError, match=r"Did you mean 'a\[Aitkin\]'"):
        LAYOUT.select_variables(["a[Aitken]"])


def test_constant_elements_do_not_affect_convergence(tmp_path):
    values = np.random.default_rng(1).normal(size=(4, 4, 1000))
    values[[0, 3]] = 1
    draws = store_draws(
        tmp_path, [StoredVariable("omega", PARAMETERS_BLOCK, (2, 2), "real", constant=(0, 3))], values
    )

    report = make_report(draws, SamplerStatistics([ChainStatistics()] * 4))

    assert report.converged
    assert [row["r_hat"] is None for row in json.loads(report.encoded.summary)] == [True, False, False, True]
