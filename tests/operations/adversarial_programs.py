"""Stan programs that do not terminate, exhaust memory, or perform invalid operations."""

_BASE_BLOCKS = {"parameters": "real x;", "model": "x ~ normal(0, 1);"}
_BLOCK_ORDER = ("functions", "transformed_data", "parameters", "model", "generated_quantities")
_INFINITE_LOOP = "real state = 1; while (state > 0) state = 3 - state;"
# Slows an enclosing loop so much that its tape cannot reach the size limit, which would end the job.
_DELAY_LOOP = "int count = 0; while (count < 1000000) count += 1;"
# A zero that the compiler cannot constant-fold.
_RANDOM_ZERO = "int zero = bernoulli_rng(1e-300);"


def make_program(**additions):
    """Return a standard normal model, with each of `additions` appended to the block that it names."""
    blocks = {name: _BASE_BLOCKS.get(name, "") + additions.get(name, "") for name in _BLOCK_ORDER}
    return "\n".join(f"{name.replace('_', ' ')} {{ {body} }}" for name, body in blocks.items() if body)


NONTERMINATING_PROGRAMS = {
    "while in transformed data": make_program(transformed_data=_INFINITE_LOOP),
    "while in the model": make_program(model=_INFINITE_LOOP),
    "while in generated quantities": make_program(generated_quantities=_INFINITE_LOOP),
    "nested for loops": make_program(
        generated_quantities="real s = x; for (i in 1:2000000000) for (j in 1:2000000000) s = sin(s + 1);"
    ),
    "while on the tape": make_program(
        model=f"real s = x; while (s < 5) {{ s = s * x * 1e-3 + 1; {_DELAY_LOOP} }} target += s;"
    ),
    "print in an infinite loop": make_program(model='while (x < 1e300) print("flood ", x);'),
}

INVALID_PROGRAMS = {
    "infinite recursion": (
        make_program(functions="real f(real y) { return f(y + 1) + 1; }", model="target += f(x);"),
        "recurs|deep|calls",
    ),
    "branching recursion": (
        make_program(
            functions="real f(real y) { return y > 1e9 ? y : f(y) + f(y + 1); }", model="target += f(x);"
        ),
        "recurs|deep|calls",
    ),
    "1e10 array": (make_program(transformed_data="matrix[100000, 100000] m;"), "limit|at most|too"),
    "1e10 array, sized at run time": (
        make_program(
            generated_quantities=f"{_RANDOM_ZERO} {{ matrix[100000 + zero, 100000] m; m[1, 1] = x; }}"
        ),
        "limit|at most|too|memory",
    ),
    "1e10 temporary": (
        make_program(model="target += sum(rep_matrix(x, 100000, 100000) * rep_matrix(x, 100000, 100000));"),
        "limit|at most|too|memory",
    ),
    "integer overflow": (
        make_program(generated_quantities=f"{_RANDOM_ZERO} int n = 2 + zero; for (i in 1:100) n *= n;"),
        "overflow|too large|range",
    ),
    "division by zero": (make_program(generated_quantities=f"{_RANDOM_ZERO} int n = 1 %/% zero;"), "zero"),
    "remainder by zero": (make_program(generated_quantities=f"{_RANDOM_ZERO} int n = 1 % zero;"), "zero"),
    "index written out of range": (
        make_program(generated_quantities=f"{_RANDOM_ZERO} vector[2] v; v[zero - 123456789] = x;"),
        "-123456789|-123,456,789",
    ),
    "index read out of range": (
        make_program(model="vector[2] v = [x, x]'; target += v[x > 1 ? 2000000000 : 1];"),
        "2000000000|2,000,000,000|2e",
    ),
    "100,000 brackets": (
        make_program(model=f"target += {'(' * 100_000}x{')' * 100_000};"),
        "limit|at most|too|nest",
    ),
    "100,000 braces": (make_program(model="{" * 100_000 + "}" * 100_000), "limit|at most|too|nest"),
}
"""Each program, and a regular expression that its error message must match."""
