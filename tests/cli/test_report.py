"""The summary table that `sledge run` prints."""

import pytest

from sledge.cli.report import format_summary_table


@pytest.mark.parametrize(
    ("mean", "sd", "expected"),
    [
        (0.68123, 0.097, ["0.6812", "0.0970"]),
        (1.00000000234, 1.5e-9, ["1.00000000234", "1.5e-09"]),
        (1.234567891e21, 2.5e12, ["1.234567891e+21", "2.5e+12"]),
        (0.0, 1.234e-12, ["0", "1.23e-12"]),
    ],
)
def test_a_mean_is_shown_to_the_precision_of_its_sd(mean, sd, expected):
    row = dict.fromkeys(("lower", "median", "upper", "ess_bulk", "ess_tail", "r_hat"))
    table = format_summary_table([row | {"variable": "x", "mean": mean, "sd": sd}])

    assert table.splitlines()[1].split()[1:3] == expected
