"""Generates the function reference: `python -m sledge.compiler.stdlib.catalog > docs/functions.md`."""

from collections import defaultdict

from . import LIBRARY

_DISTRIBUTION_SUFFIXES = ("lpdf", "lpmf", "cdf", "lcdf", "lccdf", "rng")
_OPERATOR_ONLY_NAMES = ("elt_pow", "int_divide", "scalar_pow")
"""Registry entries that implement operators. Stan has no functions with these names."""

_PAGE_TEMPLATE = """\
# Functions and distributions

`python -m sledge.compiler.stdlib.catalog > docs/functions.md` generates this page from the registry of
built-in functions. Semantics and result types follow Stan's functions reference.

| Pseudotype | Accepts |
|---|---|
| `ints` | An `int`, or an array of them |
| `reals` | A `real`, an array of them, a `vector` or a `row_vector` |
| `vectors` | A `vector` or a `row_vector`, or an array of either |
| `any type` | Any scalar or container. A scalar function is applied to a container elementwise |

An `int` is promoted wherever a `real` is expected.

## Accuracy

Values and gradients are tested against mpmath for magnitudes from exp(-40) to exp(40), and at exact zeros
and boundaries. Beyond the effect of rounding the arguments, a scalar function's value has at least nine
correct digits, and its gradient seven. For a result on the log scale, the error near zero is absolute.
Eigenvalues, singular values and their vectors are accurate relative to the norm of the matrix.

A probability rounds to 1 within 1e-16 of it. `log`, `log1m`, the weight of a two-component `log_mix`, and
the Bernoulli, binomial and beta distributions avoid that rounding if their argument is a call of `inv_logit`,
`Phi`, `inv_cloglog`, `exp` or a `_cdf` function, or 1 minus such a call. A probability that is first assigned
to a variable is rounded. The normal, Cauchy and Student t log densities are `-inf` beyond 1e154 scales.

These calls have no accurate value:

| Function | When |
|---|---|
| `hypergeometric_*` | The series diverges or has a pole, or needs too many terms or over 3,000 bits |
| `matrix_exp` | Rounding the elements would change the result by over 1e-6 of its norm |
| `generalized_inverse` | The matrix is rank-deficient to working precision |
| `T[lower, upper]` | A user-defined `_lcdf` barely changes over the interval |
| `student_t` with `T[lower, upper]` | `nu` is under 1e-4, and the interval is much wider than the peak |

An undefined value, such as a pole or a rank-deficient inverse, rejects the proposal, like any argument
outside a function's domain. A value that exists but cannot be computed fails the job, with an error that
names the function. During warm-up and in the search of `optimize`, the point is only rejected, and a
`trajectory` ends there. A `sample` job that also has divergences finishes, and is not converged.

A hypergeometric series that cancels in double precision is evaluated by mpmath, which takes milliseconds
instead of microseconds. A parameter container whose size varies at run time has at most 8 elements.

## Distributions

The listed arguments are those of the log density. Log cdfs remain finite and accurate where the probability
itself underflows a double.

| Distribution | Functions | Arguments |
|---|---|---|
{distributions}

## Functions

| Function | Arguments |
|---|---|
{functions}
"""


def _format_signatures(name: str) -> str:
    """Format the parameter lists of the built-in `name` as one Markdown table cell."""
    signatures = LIBRARY[name].usage.removeprefix(name).split(f" or {name}")
    return "<br>".join(f"`{signature}`" for signature in signatures).replace("|", "\\|")


def render_catalog() -> str:
    """Return the Markdown page that lists every distribution and function with its signatures."""
    suffixes_by_family: dict[str, list[str]] = defaultdict(list)
    function_rows = []
    for name in sorted(LIBRARY.keys() - _OPERATOR_ONLY_NAMES, key=lambda name: (name.lower(), name)):
        family, _, suffix = name.rpartition("_")
        if suffix in _DISTRIBUTION_SUFFIXES and (f"{family}_lpdf" in LIBRARY or f"{family}_lpmf" in LIBRARY):
            suffixes_by_family[family].append(suffix)
        else:
            function_rows.append(f"| `{name}` | {_format_signatures(name)} |")
    distribution_rows = []
    for family, suffixes in sorted(suffixes_by_family.items()):
        suffixes.sort(key=_DISTRIBUTION_SUFFIXES.index)
        suffix_list = " ".join(f"`_{suffix}`" for suffix in suffixes)
        distribution_rows.append(
            f"| `{family}` | {suffix_list} | {_format_signatures(f'{family}_{suffixes[0]}')} |"
        )
    return _PAGE_TEMPLATE.format(
        distributions="\n".join(distribution_rows), functions="\n".join(function_rows)
    )


if __name__ == "__main__":
    print(render_catalog(), end="")
