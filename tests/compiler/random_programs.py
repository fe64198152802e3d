"""Seeded random Stan programs that are valid, numerically stable, and exercise the optimization passes.

They reassign and alias variables, nest loops and branches, and use lengths that are not multiples of the
vector width. `reference_interpreter.py` must support every construct that they use.
"""

from functools import partial

import numpy as np

LENGTHS = (1, 2, 3, 5, 7, 8, 9, 13, 16, 21, 37, 70, 131, 203)
DISCRETE_DENSITIES = ("poisson_log_lpmf", "bernoulli_logit_lpmf")
SCALES = ("s", "1 + square(x)")
UNARY_FUNCTIONS = (
    "tanh({})",
    "sin({})",
    "inv_logit({})",
    "log1p(square({}))",
    "exp(-square({}))",
    "log1p_exp({})",
)
"""Smooth functions that are defined on all reals. The first three are bounded."""


class RandomProgram:
    """The `source` and `data` that `seed` generates."""

    def __init__(self, seed, *, fixed_control=False):
        """With `fixed_control` there is no `while` loop, and branch conditions depend on data only."""
        self.fixed_control = fixed_control
        self.rng = np.random.default_rng(seed)
        row_count, group_count = int(self.pick_option(LENGTHS)), int(self.pick_option(LENGTHS[:8]))
        rng = self.rng
        self.data = {
            "N": row_count,
            "K": group_count,
            "x": rng.normal(size=row_count).round(int(self.pick_option((0, 3)))).tolist(),
            "y": rng.normal(size=row_count).round(3).tolist(),
            "X": rng.normal(size=(row_count, group_count)).round(int(self.pick_option((0, 3)))).tolist(),
            "g": rng.integers(1, group_count + 1, row_count).tolist(),
            "h": rng.integers(1, row_count + 1, row_count).tolist(),
            "z": rng.integers(0, 2, row_count).tolist(),
        }
        self.vectors = {"N": ["x", "y", "u"], "K": ["b"]}
        self.scalars = ["a", "s"]
        self.loop_variables = {"N": [], "K": []}
        self.assignable_variables = []
        self.name_count = self.loop_depth = 0
        transformed_parameters = self.generate_block(2, 2, with_target=False, scoped=False)
        self.assignable_variables = []
        self.source = f"""
            data {{
              int N; int K; vector[N] x; vector[N] y; matrix[N, K] X;
              array[N] int g; array[N] int h; array[N] int z;
            }}
            parameters {{ real a; real<lower=0> s; vector[K] b; vector<lower=-1, upper=2>[N] u; }}
            transformed parameters {{ {transformed_parameters} }}
            model {{ {self.generate_block(5, 3)} }}"""

    def pick_option(self, options):
        return options[self.rng.integers(len(options))]

    def call_random_generator(self, *generators):
        """Call one of `generators`, chosen uniformly at random, and return its result."""
        return self.pick_option(generators)()

    def make_variable_name(self):
        self.name_count += 1
        return f"v{self.name_count}"

    def generate_index(self, size):
        """Return an int expression between 1 and `size`, which is "N" or "K"."""
        options = [
            "1",
            size,
            *self.loop_variables[size] * 4,
            *(f"{size} + 1 - {i}" for i in self.loop_variables[size]),
        ]
        options += [f"max({i} - 1, 1)" for i in self.loop_variables[size]]
        options += [f"{'g' if size == 'K' else 'h'}[{i}]" for i in self.loop_variables["N"] * 2]
        return self.pick_option(options)

    def generate_condition(self):
        if self.fixed_control:
            return self.call_random_generator(
                lambda: f"z[{self.generate_index('N')}] == 1", lambda: f"{self.generate_index('K')} % 3 != 1"
            )
        return self.call_random_generator(
            lambda: f"{self.generate_scalar(1)} > {self.rng.uniform(-0.5, 0.5):.5f}",
            lambda: f"z[{self.generate_index('N')}] == 1",
            lambda: f"{self.generate_index('N')} % 3 != 1 && {self.generate_scalar(0)} < 0.31234",
            lambda: f"{self.generate_index('K')} > 2 || !z[{self.generate_index('N')}]",
        )

    def generate_scalar(self, depth=2):
        """Return a real expression with at most `depth` levels of operators."""
        size = self.pick_option("NK")
        if depth <= 0:
            return self.call_random_generator(
                lambda: self.pick_option(self.scalars),
                lambda: self.pick_option(self.scalars),
                lambda: f"{self.pick_option(self.vectors[size])}[{self.generate_index(size)}]",
                lambda: f"{self.pick_option(self.vectors[size])}[{self.generate_index(size)}]",
                lambda: f"X[{self.generate_index('N')}, {self.generate_index('K')}]",
                lambda: f"{self.rng.uniform(0.1, 2):.2f}",
            )
        generate_operand = partial(self.generate_scalar, depth - 1)
        return self.call_random_generator(
            lambda: self.generate_scalar(0),
            lambda: f"({generate_operand()} {self.pick_option('+-*')} {generate_operand()})",
            lambda: f"({generate_operand()} {self.pick_option('+-*')} {generate_operand()})",
            lambda: f"({generate_operand()} / (1 + square({generate_operand()})))",
            lambda: self.pick_option(UNARY_FUNCTIONS).format(generate_operand()),
            lambda: f"({self.generate_condition()} ? {generate_operand()} : {generate_operand()})",
            lambda: f"{self.pick_option(('mean', 'log_sum_exp'))}({self.generate_vector(size, depth - 1)})",
            lambda: f"(X[{self.generate_index('N')}] * {self.generate_vector('K', 0)})",
        )

    def generate_vector(self, size, depth=2):
        """Return a vector expression of length `size` ("N" or "K") that nests at most `depth` operators."""
        if depth <= 0:
            return self.pick_option(self.vectors[size])
        generate_operand = partial(self.generate_vector, size, depth - 1)
        return self.call_random_generator(
            lambda: self.generate_vector(size, 0),
            lambda: f"({generate_operand()} {self.pick_option(('+', '-', '.*'))} {generate_operand()})",
            lambda: f"({self.generate_scalar(depth - 1)} {self.pick_option('+-*')} {generate_operand()})",
            lambda: self.pick_option(UNARY_FUNCTIONS).format(generate_operand()),
            lambda: (
                f"(X * {self.generate_vector('K', depth - 1)})"
                if size == "N"
                else f"(X' * {self.generate_vector('N', depth - 1)} / N)"
            ),
            lambda: (
                f"{self.generate_vector('K', 0)}[g]" if size == "N" else f"X[{self.generate_index('N')}]'"
            ),
            lambda: f"{self.generate_vector('N', 0)}[h]" if size == "N" else self.generate_vector("K", 0),
            lambda: f"rep_vector({self.generate_scalar(depth - 1)}, {size})",
        )

    def generate_declaration(self):
        name, size = self.make_variable_name(), self.pick_option(("", "N", "K"))
        if not size:
            text = f"real {name} = {self.generate_scalar()};"
            self.scalars.append(name)
        else:
            text = f"vector[{size}] {name} = {self.generate_vector(size)};"
            self.vectors[size].append(name)
        self.assignable_variables.append((name, size))
        return text

    def generate_assignment(self):
        if not self.assignable_variables:
            return self.generate_declaration()
        name, size = self.pick_option(self.assignable_variables)
        # A bounded function keeps repeated assignment in a loop from overflowing or becoming chaotic.
        function = self.pick_option(UNARY_FUNCTIONS[:3])
        format_update = f"{self.pick_option(('=', '+=', '-='))} 0.5 * {function};".format
        if not size:
            return f"{name} {format_update(self.generate_scalar())}"
        stop = self.generate_index(size)
        return self.call_random_generator(
            lambda: f"{name} {format_update(self.generate_vector(size))}",
            lambda: f"{name}[{self.generate_index(size)}] {format_update(self.generate_scalar())}",
            lambda: f"{name}[{self.generate_index(size)}] {format_update(self.generate_scalar())}",
            lambda: f"{name}[2:({stop})] = {self.generate_vector(size, 0)}[1:({stop}) - 1];",
            lambda: f"{name}[{'h' if size == 'N' else 'g'}] {format_update(self.generate_vector('N', 1))}",
        )

    def generate_linear_predictor(self):
        """Return a vector expression that row deduplication and the QR reduction may apply to."""
        terms = ("a", "X * b", "b[g]", "a * x", "s * b[g] .* x", "b[1] * x[h]", self.generate_vector("N", 0))
        return " + ".join(["x", *(self.pick_option(terms) for _ in range(self.rng.integers(1, 4)))])

    def generate_target_increment(self):
        term = self.call_random_generator(
            lambda: f"normal_lpdf(y | {self.generate_linear_predictor()}, {self.pick_option(SCALES)})",
            lambda: f"{self.pick_option(DISCRETE_DENSITIES)}(z | ({self.generate_linear_predictor()}) / 5)",
            lambda: f"log(1 + square({self.generate_vector(self.pick_option('NK'), 1)}))",
            self.generate_scalar,
            lambda: f"-0.1 * {self.generate_vector(self.pick_option('NK'))}",
            lambda: f"normal_lpdf(y | {self.generate_vector('N')}, s)",
            lambda: f"normal_lpdf(y[{self.generate_index('N')}] | {self.generate_scalar()}, s)",
            lambda: f"bernoulli_logit_lpmf(z | {self.generate_vector('N', 1)})",
            lambda: (
                f"2 * cauchy_lpdf({self.generate_vector('K', 1)} | {self.generate_scalar(1)}, s)"
                f" - {self.generate_scalar(1)}"
            ),
        )
        return f"target += {term};"

    def generate_loop(self, depth, with_target):
        """Return a `for` or `while` loop, which may start with a conditional `break` or `continue`."""
        name, size = self.make_variable_name(), self.pick_option("NK")
        start, stop = self.pick_option((1, 1, 1, 2)), self.pick_option([size] * 3 + self.loop_variables[size])
        self.loop_variables[size].append(name)
        self.loop_depth += 1
        jump = (
            f"if ({self.generate_condition()}) {self.pick_option(('break', 'continue'))};"
            if self.rng.random() < 0.15
            else ""
        )
        body = self.generate_block(2, depth - 1, with_target)
        self.loop_depth -= 1
        self.loop_variables[size].pop()
        if self.rng.random() < 0.1 and not self.fixed_control:
            return f"{{ int {name} = 0; while ({name} < {stop}) {{ {name} += 1; {jump} {body} }} }}"
        return f"for ({name} in {start}:{stop}) {{ {jump} {body} }}"

    def generate_branch(self, depth, with_target):
        """Return an `if` statement with an `else` branch."""
        condition = self.generate_condition()
        if_true, if_false = (self.generate_block(1, depth - 1, with_target) for _ in range(2))
        return f"if ({condition}) {{ {if_true} }} else {{ {if_false} }}"

    def generate_statement(self, depth, with_target):
        generators = [self.generate_declaration, self.generate_assignment, self.generate_assignment]
        if with_target:
            generators += [self.generate_target_increment] * 2
        if depth > 0:
            if self.loop_depth < (1 if self.data["N"] > 50 else 2):
                generators += [partial(self.generate_loop, depth, with_target)] * 3
            generators.append(partial(self.generate_branch, depth, with_target))
        return self.call_random_generator(*generators)

    def generate_block(self, length, depth, with_target=True, scoped=True):
        """Return about `length` statements that nest at most `depth` deep.

        With `with_target`, they may increment the target, and each local variable is added to it. With
        `scoped`, their variables go out of scope afterward.
        """
        name_lists = self.scalars, self.vectors["N"], self.vectors["K"], self.assignable_variables
        outer_counts = [len(names) for names in name_lists]
        lines = [self.generate_statement(depth, with_target) for _ in range(length + self.rng.integers(2))]
        for name, _ in self.assignable_variables[outer_counts[-1] :] if with_target else ():
            lines.append(f"target += 0.1 * {name};")
        for names, outer_count in zip(name_lists, outer_counts, strict=True) if scoped else ():
            del names[outer_count:]
        return "\n".join(lines)
