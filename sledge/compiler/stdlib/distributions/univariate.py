"""Registration of a univariate distribution: derives its vectorized Stan functions from scalar formulas."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from sledge.frontend.stan.types import MAX_INT, Domain, Type

from ...ir.builder import IrBuilder
from ...ir.expressions import FALSE, Expr, Operand, select, sum_exprs, to_int, to_real
from ...ir.values import Value, broadcast_formula, copy_value, promote_value, sum_elements
from ..domains import ANY, FINITE, INTEGER, INTEGER_DOMAINS, NONNEGATIVE, POSITIVE, PROBABILITY, check_domain
from ..formulas import exp
from ..probabilities import compute_complement, compute_probability
from ..rare_branches import emit_branch_value, emit_branch_values
from ..registry import LIBRARY, builtin
from ..tail_probabilities import LogTails, clamp_tails_to_support

Formula = Callable[..., Expr]

_MAX_MODERATE_SHAPE = 1e5
"""Up to this shape, the textbook formulas have an absolute error under 1e-9."""
_CLOSED_DOMAINS = {FINITE: ANY, POSITIVE: NONNEGATIVE}
"""The closure of each open support. The cdf is also defined at the endpoints."""
_FINITE_DOMAINS = {ANY: FINITE, NONNEGATIVE: Domain("finite and non-negative", lower=0, open_upper=True)}
"""The finite part of each support.

An infinite observation has density zero, so data validation rejects it.
"""


def mask_outside_support(is_outside: Expr, y: Expr, fallback: Operand, log_density: Formula) -> Expr:
    """Return `log_density(y)`, or -inf where `is_outside`.

    `log_density` is then evaluated at `fallback` instead of `y`. This keeps the gradient finite, and leaves
    the additive terms separate for the optimization passes.
    """
    return select(is_outside, -math.inf, 0.0) + log_density(select(is_outside, fallback, y))


def reparameterize[Result](
    convert: Callable[..., Sequence[Expr]], formula: Callable[..., Result]
) -> Callable[..., Result]:
    """Return `formula` as a function of other parameters, which `convert` maps to those of `formula`.

    The first argument (the variate or the builder) is passed through unchanged.
    """
    return lambda first, *parameters: formula(first, *convert(*parameters))


@dataclass(frozen=True)
class IterativeTails:
    """Wraps a log tail function that emits loops, and therefore takes the builder as its first argument."""

    emit_tails: Callable[..., LogTails]


@dataclass(frozen=True)
class LargeShapeFormulas:
    """Formulas that replace a distribution's faster ones where a large shape makes those cancel."""

    get_shape: Formula
    """Maps the parameters to the shape."""
    log_density: Formula
    tails: Callable[..., LogTails] | None = None


@dataclass(frozen=True)
class ArgumentChecks:
    """The argument domains and inequalities that one function of a distribution checks."""

    name: str
    domains: dict[str, Domain]
    relations: Sequence[str]
    always: bool = False

    def broadcast_formula(self, builder: IrBuilder, formula: Formula, values: Sequence[Value]) -> Value:
        """Apply `formula` elementwise to `values`, with argument checks.

        Scalar arguments are checked once, even if the containers are empty.
        """
        arguments = dict(zip(self.domains, values, strict=True))

        container_names = [name for name, value in arguments.items() if value.shape]

        def evaluate_element(*elements: Expr) -> Expr:
            elements_by_name = dict(zip(arguments, map(to_real, elements), strict=True))
            self.check_elements(builder, elements_by_name, container_names)
            return formula(*elements_by_name.values())

        for name, value in arguments.items():
            if not value.shape:
                self._check_argument(builder, name, value.at())
        return broadcast_formula(builder, self.name, evaluate_element, *values)

    def check_elements(
        self, builder: IrBuilder, elements_by_name: dict[str, Expr], names: Sequence[str]
    ) -> None:
        """Check the domains of the arguments in `names`, and every inequality."""
        for name in names:
            self._check_argument(builder, name, elements_by_name[name])
        for relation in self.relations:
            self._check_relation(builder, relation, elements_by_name)

    def _check_argument(self, builder: IrBuilder, name: str, x: Expr) -> None:
        x = compute_probability(x) if self.domains[name] is PROBABILITY else x
        check_domain(builder, f"{self.name}: {name}", self.domains[name], to_real(x), always=self.always)

    def _check_relation(self, builder: IrBuilder, relation: str, elements_by_name: dict[str, Expr]) -> None:
        """Check an inequality such as "n <= a + b", unless it names an argument that this function lacks."""
        left, comparison, right = re.split(" (<=?) ", relation)
        if elements_by_name.keys() >= {*left.split(" + "), *right.split(" + ")}:
            left_sum, right_sum = (
                sum_exprs(elements_by_name[name] for name in side.split(" + ")) for side in (left, right)
            )
            is_satisfied, comparison_text = (
                (left_sum < right_sum, "less than")
                if comparison == "<"
                else (left_sum <= right_sum, "at most")
            )
            message = f"{self.name}: {left} is {{}}, but must be {comparison_text} {right}, which is {{}}"
            builder.reject_unless(is_satisfied, message, left_sum, right_sum)


@dataclass(frozen=True)
class Distribution:
    """The scalar formulas of a distribution. `register_distribution` describes the fields."""

    log_density: Formula
    tails: Callable[..., LogTails] | IterativeTails | None
    large_shape_formulas: LargeShapeFormulas | None
    support_bounds: Callable[..., tuple[Operand, Operand]]
    kink: Formula | None
    condition_on_lower_bound: Callable[..., tuple[Expr, ...]] | None
    is_discrete: bool
    density_checks: ArgumentChecks
    tail_checks: ArgumentChecks

    def emit_log_density(
        self, builder: IrBuilder, y: Expr, *parameters: Expr, is_masked: Expr = FALSE
    ) -> Expr:
        """Emit the log density at `y`, or 0 where `is_masked`."""
        log_density, formulas = self.log_density(y, *parameters), self.large_shape_formulas
        if formulas is None:
            return select(is_masked, 0.0, log_density)
        is_large = ~is_masked & (formulas.get_shape(*parameters) > _MAX_MODERATE_SHAPE)
        large_log_density = emit_branch_value(
            builder, is_large, partial(formulas.log_density, y, *parameters)
        )
        return select(is_masked | is_large, 0.0, log_density) + large_log_density

    def emit_tails(self, builder: IrBuilder, y: Expr, *parameters: Expr) -> LogTails:
        """Emit the log cdf and the log ccdf at `y`, with exact values outside the support."""
        lower_bound, upper_bound = self.support_bounds(*parameters)
        is_at_lower_bound = y < lower_bound if self.is_discrete else y <= lower_bound
        is_at_upper_bound = compute_complement(y) <= 0 if upper_bound == 1 else y >= upper_bound
        tails, formulas = self.tails, self.large_shape_formulas
        assert tails is not None
        if isinstance(tails, IterativeTails):
            is_inside = ~(is_at_lower_bound | is_at_upper_bound)
            lower, upper = emit_branch_values(
                builder, is_inside, 2, partial(tails.emit_tails, builder, y, *parameters), is_rare=False
            )
        else:
            lower, upper = tails(y, *parameters)
        if formulas and formulas.tails:
            is_large = formulas.get_shape(*parameters) > _MAX_MODERATE_SHAPE
            large_tails = emit_branch_values(
                builder, is_large, 2, partial(formulas.tails, y, *parameters), is_rare=True
            )
            lower, upper = (
                select(is_large, 0.0, tail) + large_tail
                for tail, large_tail in zip((lower, upper), large_tails, strict=True)
            )
        return clamp_tails_to_support(is_at_lower_bound, is_at_upper_bound, (lower, upper))


DISTRIBUTIONS: dict[str, Distribution] = {}
"""The distributions that have a cdf, and can therefore be truncated, by name."""


def register_distribution(
    name: str,
    arguments: dict[str, Domain],
    log_density: Formula,
    *,
    tails: Callable[..., LogTails] | IterativeTails | None = None,
    rng: Formula | None = None,
    relations: Sequence[str] = (),
    data_domain: Domain | None = None,
    support_bounds: Callable[..., tuple[Operand, Operand]] | None = None,
    cdf_domain: Domain | None = None,
    large_shape_formulas: LargeShapeFormulas | None = None,
    kink: Formula | None = None,
    condition_on_lower_bound: Callable[..., tuple[Expr, ...]] | None = None,
) -> None:
    """Register the log density of the distribution `name`, and its cdfs and `_rng` function if provided.

    Every formula receives its arguments as reals, and its gradient is derived automatically.

    - `arguments` maps each argument's name to its domain, variate first. A value outside it is rejected.
    - `tails` returns the log cdf and the log ccdf. It need only be valid strictly inside the support.
    - `rng` takes the builder and the parameters, and returns one draw.
    - `relations` lists inequalities between arguments, such as "n <= a + b". A violation is rejected.
    - `data_domain` is the domain of observed data, if narrower than the variate's domain.
    - `support_bounds` computes the endpoints of the support if they depend on the parameters.
    - `cdf_domain` is the set of variates that the cdf functions accept, if not the default.
    - `large_shape_formulas` replace `log_density`, and optionally `tails`, above a shape of 1e5.
    - `kink` maps the parameters to the point inside the support where the density is not smooth, if any.
    - `condition_on_lower_bound` maps a bound and the parameters to the parameters of Y given Y >= bound,
      if that distribution is in the same family.
    """
    (variate, domain), *parameter_items = arguments.items()
    parameters, support, is_discrete = dict(parameter_items), data_domain or domain, domain in INTEGER_DOMAINS
    patterns = [
        "ints" if argument_domain in INTEGER_DOMAINS else "reals" for argument_domain in arguments.values()
    ]

    # As in Stan, a discrete distribution's cdf and ccdf are defined for every int.
    cdf_variate_domain = cdf_domain or (INTEGER if is_discrete else _CLOSED_DOMAINS.get(support, support))
    cdf_relations = [relation for relation in relations if not (is_discrete and variate in relation.split())]
    distribution = Distribution(
        log_density,
        tails,
        large_shape_formulas,
        support_bounds or (lambda *_: (support.lower, support.upper)),
        kink,
        condition_on_lower_bound,
        is_discrete,
        density_checks=ArgumentChecks(name, arguments, relations),
        tail_checks=ArgumentChecks(name, arguments | {variate: cdf_variate_domain}, cdf_relations),
    )

    def register_summed(
        suffix: str, formula: Formula, checks: ArgumentChecks, transform_sum: Formula = lambda x: x
    ) -> None:
        @builtin(f"{name}_{suffix}", f"{', '.join(patterns)} -> real")
        def emit_call(builder: IrBuilder, *values: Value) -> Expr:
            terms = checks.broadcast_formula(builder, partial(formula, builder), values)
            return transform_sum(sum_elements(builder, terms) if terms.shape else terms.at())

    def emit_log_tail(tail_index: int, builder: IrBuilder, *elements: Expr) -> Expr:
        return distribution.emit_tails(builder, *elements)[tail_index]

    suffix = "lpmf" if is_discrete else "lpdf"
    register_summed(suffix, distribution.emit_log_density, distribution.density_checks)
    LIBRARY[f"{name}_{suffix}"].domains = [_FINITE_DOMAINS.get(support, support), *parameters.values()]
    if tails:
        DISTRIBUTIONS[name] = distribution
        register_summed("lcdf", partial(emit_log_tail, 0), distribution.tail_checks)
        register_summed("cdf", partial(emit_log_tail, 0), distribution.tail_checks, exp)
        register_summed("lccdf", partial(emit_log_tail, 1), distribution.tail_checks)
    if rng:
        _register_rng(
            ArgumentChecks(name, parameters, relations, always=True), rng, patterns[1:], is_discrete
        )


def _register_rng(checks: ArgumentChecks, rng: Formula, patterns: list[str], is_discrete: bool) -> None:
    """Register the vectorized `_rng` function, which returns an array if any parameter is a container."""

    def infer_result_type(argument_types: Sequence[Type]) -> Type:
        return Type(
            "int" if is_discrete else "real",
            max((argument_type.rank for argument_type in argument_types), default=0),
        )

    def draw_element(builder: IrBuilder, *parameters: Expr) -> Expr:
        variate = rng(builder, *parameters)
        if is_discrete:
            builder.reject_unless(
                variate <= MAX_INT, f"{checks.name}_rng drew {{}}, which is too large for an int", variate
            )
        return to_int(variate) if is_discrete else variate

    @builtin(f"{checks.name}_rng", ", ".join(patterns), result_rule=infer_result_type)
    def emit_call(builder: IrBuilder, *values: Value) -> Value:
        draws = checks.broadcast_formula(builder, partial(draw_element, builder), values)
        # Materialize immediately: reading an element of a lazy value twice would draw twice.
        return copy_value(
            builder, promote_value(draws, infer_result_type([value.type for value in values]))
        ).value
