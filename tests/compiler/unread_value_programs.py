"""Seeded random Stan programs with infinite and NaN values that do not affect the log density.

The data have `N` complete rows and then incomplete ones, up to `M`. The `mixed_` arrays hold the same rows in
random order. Some of the `K` groups are empty, and each effect that is derived from their `size` is invalid.
"""

import numpy as np

ROW_COUNTS = (0, 1, 3, 4, 8, 9, 15, 17, 23, 30, 47, 48, 49, 79, 80, 131, 203, 300)
"""Sizes around the thresholds of unrolling, the QR reduction, row deduplication and vectorization."""
GROUP_COUNTS = (2, 3, 3, 4, 5, 8, 9, 32, 33)
"""Sizes around the thresholds of unrolling and scalar replacement."""
NON_FINITE_VALUES = (np.inf, -np.inf, np.nan)

EFFECTS = (
    "vector[K] e@ = b + log(size);",
    "vector[K] e@ = b .* log(size);",
    "vector[K] e@ = b ./ size;",
    "vector[K] e@ = log(s * size) + b;",
    "vector[K] e@ = sqrt(size + 0.1 * tanh(b));",
    "vector[K] e@ = a * exp(b ./ size);",
    "vector[K] e@; for (k in 1:K) if (count[k]) e@[k] = s * b[k];",
    "vector[K] e@ = s * log(size); e@ = e@ .* b;",
)
"""Definitions of the group effects. In every template, `@` stands for a suffix that makes names unique."""

ROW_DENSITIES = (
    "normal_lpdf({y} | {mu}, s)",
    "normal_lpdf({y} | {mu}, s)",
    "normal_lpdf({y} | {mu}, 1 + square({x}))",
    "cauchy_lpdf({y} | {mu}, s)",
    "bernoulli_logit_lpmf({z} | {mu})",
    "poisson_log_lpmf({z} | ({mu}) / 5)",
)
ROW_MEANS = ("e@[{g}]", "e@[{g}] + a * {x}", "e@[{g}] + a * {x}", "e@[{g}] .* {x}", "a * {x} + {X} * b")

LIKELIHOODS = (
    "target += {complete};",
    "target += {complete};",
    "for (n in 1:N) target += {row};",
    "for (n in 1:N) target += {row};",
    "for (n in 1:M) if (is_complete[n]) target += {mixed_row};",
    "for (n in 1:M) {{ real t@ = {mixed_row_mean}; if (is_complete[n]) target += sin(t@) + t@; }}",
    "for (n in 1:M) {{ real t@ = {mixed_row_mean}; target += is_complete[n] ? sin(t@) : a; target += "
    "is_complete[n] ? t@ : 0; }}",
    "vector[M] m@ = {mixed_mean}; target += normal_lpdf(y[1:N] | m@[complete], s);",
    "vector[M] m@ = {mixed_mean}; for (n in 1:M) if (is_complete[n]) target += log1p(square(m@[n]));",
    "for (k in 1:K) for (n in first[k]:last[k]) target += {row} + tanh(e@[k]) * x[n] + e@[k];",
    "for (k in 1:K) for (n in 1:count[k]) target += sin(e@[k] * u[n]) + log(size[k] * s);",
    "for (k in 1:K) {{ real t@ = exp(e@[k] / 5); if (count[k]) target += t@ - square(t@); }}",
    "for (n in 1:N) {{ real t@ = mean(u); target += log1p_exp(e@[g[n]]) * u[n] + sin(t@ * x[n]); }}",
    "for (n in 1:M) target += a * (is_complete[n] ? mixed_x[n] : 0);",
    "vector[M] d@ = 1 ./ square(x); for (n in 1:N) if (x[n] != 0) target += tanh(a * d@[n]);",
    "for (n in 1:N) target += s * square(x[n]) + e@[g[1]] * y[n] + exp(x[n]) * u[n];",
    "for (n in 1:N) {{ vector[K] w@ = e@ * x[n]; target += -square(y[n] - w@[g[n]]); }}",
    "vector[M] v@ = s * x; for (n in 2:M) v@[n] = tanh(a) * v@[n - 1] + e@[g[n]] * x[n]; "
    "target += normal_lpdf(y[1:N] | v@[1:N], s);",
    "vector[M] r@ = sqrt(u - 0.123); for (n in 1:M) if (u[n] > 0.123) target += r@[n] * a;",
    "for (n in 1:N) {{ real t@ = tanh(e@[g[n]] * x[n]); target += sin(weibull_lccdf(2 + t@ | s, 3)) * t@; }}",
    "real t@ = log(-s); for (n in 1:N) target += g[n] > K ? t@ * u[n] : -square(y[n] - a);",
)


class UnreadValueProgram:
    """The `source`, `data` and an unconstrained `position` that `seed` generates."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.data = self.generate_data(self.pick_option(ROW_COUNTS), self.pick_option(GROUP_COUNTS))
        # Consecutive seeds cover every likelihood.
        templates = [LIKELIHOODS[seed % len(LIKELIHOODS)], self.pick_option(LIKELIHOODS)]
        statements = [
            self.generate_likelihood(template).replace("@", str(index))
            for index, template in enumerate(templates)
        ]
        self.source = f"""
            data {{
              int N; int M; int K; vector[K] size; array[K] int count; array[K] int first; array[K] int last;
              vector[M] x; vector[M] y; matrix[M, K] X; array[M] int g; array[M] int z;
              vector[M] mixed_x; vector[M] mixed_y; matrix[M, K] mixed_X;
              array[M] int mixed_g; array[M] int mixed_z; array[M] int is_complete; array[N] int complete;
            }}
            parameters {{ real a; real<lower=0> s; vector[K] b; vector[M] u; }}
            model {{ {" ".join(statements)} }}"""
        self.position = self.rng.uniform(-1, 1, 2 + self.data["K"] + self.data["M"])

    def pick_option(self, options):
        return options[self.rng.integers(len(options))]

    def generate_data(self, complete_count, group_count):
        """Return the data for `complete_count` rows, sorted by group, and up to 11 incomplete ones."""
        rng, row_count = self.rng, complete_count + self.pick_option((1, 2, 5, 11))
        used_groups = rng.permutation(group_count)[: rng.integers(1, group_count)]
        groups = rng.integers(group_count, size=row_count)
        groups[:complete_count] = np.sort(rng.choice(used_groups, complete_count))
        counts = np.bincount(groups[:complete_count], minlength=group_count)
        invalid_sizes = rng.choice((0, -1, *NON_FINITE_VALUES), group_count)
        # With no decimals, rows repeat and are deduplicated.
        decimals = self.pick_option((0, 3))
        columns = {
            "x": rng.normal(size=row_count).round(decimals),
            "y": rng.normal(size=row_count),
            "X": rng.normal(size=(row_count, group_count)).round(decimals),
        }
        for column in columns.values():
            column[complete_count:] = rng.choice(NON_FINITE_VALUES, column[complete_count:].shape)
        columns |= {"g": groups + 1, "z": rng.integers(2, size=row_count)}
        order = rng.permutation(row_count)
        arrays = {
            **columns,
            **{f"mixed_{name}": column[order] for name, column in columns.items()},
            "is_complete": (order < complete_count).astype(int),
            "complete": np.argsort(order)[:complete_count] + 1,
            "size": np.where(counts > 0, rng.uniform(0.5, 3, group_count), invalid_sizes),
            "count": counts,
            "first": counts.cumsum() - counts + 1,
            "last": counts.cumsum(),
        }
        return {"N": complete_count, "M": row_count, "K": group_count} | arrays

    def generate_likelihood(self, template):
        """Return a definition of the group effects, and `template` with a random mean and density."""
        density, mean = self.pick_option(ROW_DENSITIES), self.pick_option(ROW_MEANS)

        def format_rows(expression, column_format):
            columns = {name: column_format.format(name) for name in "xyXgz"}
            text = expression.format(mu=mean.format(**columns), **columns)
            return text.replace(".*", "*") if column_format.endswith("[n]") else text

        return self.pick_option(EFFECTS) + template.format(
            complete=format_rows(density, "{}[1:N]"),
            row=format_rows(density, "{}[n]"),
            mixed_row=format_rows(density, "mixed_{}[n]"),
            mixed_row_mean=format_rows("{mu}", "mixed_{}[n]"),
            mixed_mean=format_rows("{mu}", "mixed_{}"),
        )
