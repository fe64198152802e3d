"""For each optimization pass, a minimal model and the change that the pass must make to its printed IR.

In the IR, `a`, `b`, `u` and `v` are `input_0`, `input_1`, `input_2` and `input_12`.
"""

from dataclasses import dataclass

import numpy as np

_rng = np.random.default_rng(0)
DATA = {"x": _rng.normal(size=200), "y": _rng.normal(size=200), "group": np.arange(200) % 10 + 1}
_DECLARATIONS = """
data { vector[200] x; vector[200] y; array[200] int group; }
parameters { real a; real b; vector[10] u; vector[200] v; }
"""


@dataclass(frozen=True)
class PassCase:
    """A model block, and consecutive lines of its final IR with one pass disabled and with it enabled."""

    model: str
    without_pass: str
    with_pass: str

    @property
    def source(self):
        return f"{_DECLARATIONS} model {{ {self.model} }}"


PASS_CASES = {
    "store_forwarding": PassCase(
        "real t = exp(a); target += t * b;",
        without_pass="""
            s0 = exp(input_0[0])
            target += s0 * input_1[0]
        """,
        with_pass="target += exp(input_0[0]) * input_1[0]",
    ),
    "loop_unrolling": PassCase(
        "for (k in 1:3) target += sin(u[k]);",
        without_pass="for i0 in range(3):",
        with_pass="""
            target += sin(input_2[0])
            target += sin(input_2[1])
            target += sin(input_2[2])
        """,
    ),
    "reduction_fusion": PassCase(
        "real total = 0; for (n in 1:200) total += sin(v[n]); target += 3 * total;",
        without_pass="""
            for i0 in range(200):
                s0 += sin(input_12[i0])
            target += 3.0 * s0
        """,
        with_pass="""
            for i0 in range(200):
                target += 3.0 * sin(input_12[i0])
        """,
    ),
    "loop_fusion": PassCase(
        "vector[200] w = sin(v); target += exp(w);",
        without_pass="""
            for i0 in range(200):
                a0[i0] = sin(input_12[i0])
            for i1 in range(200):
                target += exp(a0[i1])
        """,
        with_pass="""
            for i0 in range(200):
                target += exp(sin(input_12[i0]))
        """,
    ),
    "licm_statements": PassCase(
        "for (n in 1:200) target += sin(v[n] * sum(u));",
        without_pass="""
            for i0 in range(200):
                var s0: real
                s0 = 0.0
                for i1 in range(10):
                    s0 += input_2[i1]
        """,
        with_pass="""
            for i0 in range(10):
                s0 += input_2[i0]
            for i1 in range(200):
                target += sin(input_12[i1] * s0)
        """,
    ),
    "licm_effects": PassCase(
        "for (n in 1:200) for (k in 1:10) target += sin(u[k] * v[n]) + exp(v[n]);",
        without_pass="""
            for i0 in range(200):
                var s0: real
                s0 = input_12[i0]
                var s1: real
                s1 = exp(input_12[i0])
                for i1 in range(10):
                    target += sin(input_2[i1] * s0) + s1
        """,
        with_pass="""
            for i0 in range(200):
                target += 10.0 * exp(input_12[i0])
        """,
    ),
    "licm_expressions": PassCase(
        "for (n in 1:200) target += sin(v[n] * exp(a));",
        without_pass="""
            for i0 in range(200):
                target += sin(input_12[i0] * exp(input_0[0]))
        """,
        with_pass="""
            s0 = exp(input_0[0])
            for i0 in range(200):
                target += sin(input_12[i0] * s0)
        """,
    ),
    "partial_evaluation_statements": PassCase(
        "target += a * sum(x);",
        without_pass="""
            for i0 in range(200):
                s0 += data0[i0]
        """,
        with_pass="target += input_0[0] * shared0[0]",
    ),
    "partial_evaluation_terms": PassCase(
        "for (n in 1:200) if (x[n] > 0) target += sin(v[n]) + y[n];",
        without_pass="""
            for i0 in range(200):
                if 0.0 < data0[i0]:
                    target += sin(input_12[i0]) + data1[i0]
        """,
        with_pass="""
            for i0 in range(200):
                if 0.0 < data0[i0]:
                    target += sin(input_12[i0])
            target += shared0[0]
        """,
    ),
    "partial_evaluation_expressions": PassCase(
        "for (n in 1:200) target += v[n] * exp(x[n]);",
        without_pass="""
            for i0 in range(200):
                target += input_12[i0] * exp(data0[i0])
        """,
        with_pass="""
            for i0 in range(200):
                target += input_12[i0] * shared0[i0]
        """,
    ),
    "row_deduplication": PassCase(
        "for (n in 1:200) target += sin(u[group[n]]);",
        without_pass="for i1 in range(200):",
        with_pass="""
            for i0 in range(10):
                target += data0[i0] * sin(input_2[data1[i0] - 1])
        """,
    ),
    "sufficient_statistics": PassCase(
        "for (n in 1:200) target += a * exp(x[n]);",
        without_pass="""
            for i0 in range(200):
                target += s0 * shared0[i0]
        """,
        with_pass="target += input_0[0] * shared0[0]",
    ),
    "loop_versioning": PassCase(
        "for (n in 1:200) n ~ gamma(a * a, 1);",
        without_pass="""
            for i0 in range(200):
                if rarely 100000.0 < input_0[0] * input_0[0]:
        """,
        with_pass="else:",
    ),
    "qr_reduction": PassCase(
        "for (n in 1:200) target += -square(y[n] - a - b * x[n]);",
        without_pass="for i0 in range(200):",
        with_pass="""
            target += -((e0 := shared0[6] + shared0[0] * s0 + shared0[3] * s1) * e0)
            target += -((e0 := shared0[7] + shared0[1] * s0 + shared0[4] * s1) * e0)
            target += -((e0 := shared0[8] + shared0[2] * s0 + shared0[5] * s1) * e0)
        """,
    ),
    "lookup_tables": PassCase(
        "for (n in 1:200) target += exp(u[group[n]]) * v[n];",
        without_pass="""
            for i0 in range(200):
                target += exp(input_2[data0[i0] - 1]) * input_12[i0]
        """,
        with_pass="""
            for i0 in range(10):
                a0[i0] = exp(input_2[i0])
            for i1 in range(200):
                target += a0[data0[i1] - 1] * input_12[i1]
        """,
    ),
    "predictive_commoning": PassCase(
        "vector[200] z; z[1] = b; for (n in 2:200) z[n] = a * z[n - 1] + y[n]; target += z;",
        without_pass="""
            for i0 in range(199):
                a0[i0 + 1] = s0 * a0[i0] + data0[i0 + 1]
        """,
        with_pass="""
            s1 = a0[0]
            for i0 in range(199):
                var s2: real
                s2 = s0 * s1 + data0[i0 + 1]
                a0[i0 + 1] = s2
                s1 = s2
        """,
    ),
    "loop_vectorization": PassCase(
        "for (n in 1:200) target += v[n] * x[n];",
        without_pass="for i0 in range(200):",
        with_pass="for i0 in range(200) vectorized(WIDTH):",
    ),
}
