"""Tests of the loop IR: expression nodes, the printer, the verifier and the snapshots between stages."""

import math
import re
from textwrap import dedent

import numpy as np
import pytest

from sledge.compiler.ir.buffers import (
    ArgumentSlice,
    Buffer,
    copy_to_constant_buffer,
    make_scalar_buffer,
    make_shared_buffer,
)
from sledge.compiler.ir.builder import IrBuilder
from sledge.compiler.ir.expressions import (
    FALSE,
    TRUE,
    ZERO,
    AffineExpr,
    CallExpr,
    InductionExpr,
    InductionVariable,
    LoadExpr,
    as_expr,
    keep_gradient_only,
    make_address,
    make_load,
    make_node,
    select,
    stop_gradient,
    to_int,
    to_real,
)
from sledge.compiler.ir.opcodes import Opcode
from sledge.compiler.ir.printer import IrPrinter, format_ir
from sledge.compiler.ir.rewriting import make_rewriter
from sledge.compiler.ir.snapshots import IrSnapshot
from sledge.compiler.ir.statements import (
    TARGET,
    CheckSite,
    CheckStmt,
    DeclareStmt,
    ForStmt,
    IfStmt,
    LapackCallStmt,
    ResizeStmt,
    RngCallStmt,
    StoreStmt,
    WhileStmt,
    make_accumulation,
    make_definition,
    make_store,
)
from sledge.compiler.ir.verifier import InvalidIrError, verify_ir, verify_snapshot
from sledge.compiler.passes.pass_manager import DENSITY_PIPELINE, PASS_NAMES
from sledge.compiler.stdlib.formulas import exp
from sledge.density import FATAL, MAX_ERROR_VALUES
from sledge.frontend.stan.ast import Location
from tests.compiler.programs import DATA, PROGRAMS
from tests.compiler.support import compile_model

INPUT = Buffer("real", 4, argument_slice=ArgumentSlice("input", 0))
X, Y, Z = (make_load(INPUT, index) for index in range(3))
INT_DATA = make_shared_buffer("int", 2)
M, N = (make_load(INT_DATA, index) for index in range(2))


def collect_snapshots(source, data=None, **options):
    snapshots = []
    compile_model(source, data, ir_observer=snapshots.append, **options)
    return snapshots


# Expression nodes


def test_structurally_equal_expressions_are_the_same_object():
    assert exp(X) * Y + 1 is exp(X) * Y + 1
    assert X / Y is not Y / X


def test_constants_are_interned_by_dtype_and_sign():
    assert len({as_expr(value) for value in (0, 0.0, -0.0, False)}) == 4
    assert as_expr(math.nan) is as_expr(math.nan)


def test_nodes_expose_typed_fields():
    variable = InductionVariable(as_expr(4))
    index = variable.value
    assert isinstance(index, InductionExpr)
    assert index.variable is variable
    affine = 3 - index
    assert isinstance(affine, AffineExpr)
    assert (affine.args, affine.coefficients, affine.offset) == ((index,), (-1,), 3)
    load = make_load(INPUT, affine)
    assert isinstance(load, LoadExpr)
    assert (load.buffer, load.index, load.reads) == (INPUT, affine, {INPUT, variable})
    call = exp(load)
    assert isinstance(call, CallExpr)
    assert (call.primitive, call.args) == (exp, (load,))


def test_constant_accessors_reject_other_nodes():
    assert (as_expr(2.5).constant_value, as_expr(3).constant_int) == (2.5, 3)
    with pytest.raises(TypeError, match="got opcode 'load'"):
        _ = X.constant_value
    with pytest.raises(TypeError, match=r"got 2\.5"):
        _ = as_expr(2.5).constant_int


def test_affine_expressions_have_one_canonical_form():
    assert 2 * (M + 1) + N is N + M + 2 + M
    assert (M + N) - N is M


def test_range_analysis_folds_comparisons_in_triangular_loops():
    outer = InductionVariable(as_expr(10)).value
    inner = InductionVariable(outer + 1).value
    assert (outer - inner >= 0) is TRUE
    assert (outer >= 10) is FALSE
    assert not (outer >= 9).is_constant


@pytest.mark.parametrize(
    "build_expr",
    [
        lambda x, m: -(x + Y) * x / Y,
        lambda x, m: exp(x),
        lambda x, m: (3 * m + 1) * m // N % m,
        lambda x, m: select((x < Y) & ~(m <= N) | x.equals(Y), to_real(m), x),
        lambda x, m: make_load(INPUT, to_int(x)),
        lambda x, m: stop_gradient(x) + keep_gradient_only(x),
    ],
    ids=["real", "call", "int", "logic", "load", "autodiff"],
)
def test_rewriting_operands_equals_building_from_the_new_operands(build_expr):
    rewrite = make_rewriter({X: Z, M: M - 7}.get)
    assert rewrite(build_expr(X, M)) is build_expr(Z, M - 7)


def test_mapping_expressions_rewrites_call_arguments_and_check_values():
    rewrite = make_rewriter({X: Y}.get)
    call = RngCallStmt(make_scalar_buffer("real"), "normal", (X, Z))
    check = CheckStmt(X > 0, CheckSite(FATAL, Location(1, 1), "{}"), (X,))
    assert call.map_expressions(rewrite).arguments == (Y, Z)
    assert check.map_expressions(rewrite).expressions == (Y > 0, Y)


# Printer


def build_every_statement_type():
    builder, data = IrBuilder(), copy_to_constant_buffer(np.array([1.0, 2.0, 3.0]))
    builder.reject_unless(X > 0, "x is {}", X)
    array = builder.declare_array("real", as_expr(3), fill_nan=True)
    with builder.emit_loop(3) as index:
        builder.emit_store(array, make_load(data, index) * X, 2 - index)
    info = builder.call_lapack("dpotrf", "L", 1, array, 1)
    builder.require(info.equals(0), "not positive definite")
    total, dynamic = builder.declare_scalar(0.0), Buffer("real")
    with builder.emit_while(make_load(total) < 1):
        builder.emit_accumulate(total, builder.call_rng("normal", 0, Y))
    variable = InductionVariable(N)
    loop = ForStmt(variable, N, (make_accumulation(TARGET, 0, variable.value),), is_reversed=True)
    builder.emit(DeclareStmt(dynamic), IfStmt(M < N, (ResizeStmt(dynamic, N),), (loop,)))
    return tuple(builder.statements)


def test_printer_formats_every_statement_type():
    assert format_ir(build_every_statement_type()) == dedent("""\
        check 0.0 < input_0[0] else reject('x is {}', input_0[0])
        var a0: real[3] = nan
        for i0 in range(3):
            a0[-i0 + 2] = data0[i0] * input_0[0]
        var s0: int
        s0 = 0
        s0 = lapack.dpotrf(76, 1, address(a0), 1)
        check s0 == 0 else fatal('not positive definite')
        var s1: real
        s1 = 0.0
        while s1 < 1.0:
            var s2: real
            s2 = rng.normal(0.0, input_0[1])
            s1 += s2
        var a1: real[0]
        if shared0[0] < shared0[1]:
            resize a1: real[shared0[1]]
        else:
            for i1 in reversed(range(shared0[1])):
                target += to_real(i1)
        """)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (X + Y + Z, "x + y + z"),
        (X + (Y + Z), "x + (y + z)"),
        (X - (Y - Z), "x - (y - z)"),
        ((X + Y) * Z, "(x + y) * z"),
        (X / (Y * Z), "x / (y * z)"),
        (-(X * Y), "-(x * y)"),
        (
            select((X < Y) & ((Y < Z) | ~(X <= Z)), X, -0.0),
            "select(x < y and (y < z or not (x <= z)), x, -0.0)",
        ),
        (to_real((M - 2 * N - 1) // N), "to_real((m - 2 * n - 1) // n)"),
        (to_real(3 * (M % N)), "to_real(3 * (m % n))"),
        (exp(X + Y) * exp(X + Y), "(e0 := exp(x + y)) * e0"),
    ],
)
def test_printer_preserves_the_order_of_operations(expression, expected):
    text = format_ir((make_accumulation(TARGET, 0, expression),))
    operands = {"input_0[0]": "x", "input_0[1]": "y", "input_0[2]": "z", "shared0[0]": "m", "shared0[1]": "n"}
    for operand, name in operands.items():
        text = text.replace(operand, name)
    assert text == f"target += {expected}\n"


def test_printed_size_is_linear_in_the_node_count():
    expression = X
    for _ in range(40):
        expression = expression * expression
    assert len(format_ir((make_accumulation(TARGET, 0, expression),))) < 1000


def test_one_printer_keeps_names_across_bodies():
    first, second = (make_definition(make_scalar_buffer("int"), value) for value in (1, 2))
    printer = IrPrinter()
    printer.format_body(first)
    assert printer.format_body(second + first) == "var s1: int\ns1 = 2\nvar s0: int\ns0 = 1\n"


def test_printed_ir_is_the_same_in_every_compilation():
    first, second = (
        [snapshot.format_bodies() for snapshot in collect_snapshots(PROGRAMS["mixture"], DATA)]
        for _ in range(2)
    )
    assert first == second


# Verifier

SCALAR, INT_SCALAR, ARRAY = make_scalar_buffer("real"), make_scalar_buffer("int"), Buffer("real", 3)
VARIABLE = InductionVariable(as_expr(3))
SITE = CheckSite(FATAL, Location(1, 1), "{} is invalid")


def add_to_target(value):
    return StoreStmt(TARGET, ZERO, value, is_accumulation=True)


def make_loop(*body):
    return ForStmt(VARIABLE, VARIABLE.limit, body)


USE_AFTER_BLOCK = (IfStmt(X > 0, make_definition(SCALAR, X)), add_to_target(make_load(SCALAR)))
INVALID_BODIES = [
    ("'add' has no signature (real, int) -> real", [add_to_target(make_node(Opcode.ADD, "real", X, M))]),
    ("'neg' has no signature (int) -> real", [add_to_target(exp(make_node(Opcode.NEG, "real", M)))]),
    ("'lt' has no signature (real, int) -> bool", [IfStmt(make_node(Opcode.LT, "bool", X, M), ())]),
    ("the index has dtype real, expected int", [add_to_target(make_load(INPUT, X))]),
    ("the index has dtype real, expected int", [DeclareStmt(ARRAY), StoreStmt(ARRAY, X, X)]),
    ("the index of a scalar is not 0", [StoreStmt(TARGET, M, X)]),
    ("the stored value has dtype int, expected real", [add_to_target(M)]),
    ("the length has dtype real, expected int", [DeclareStmt(ARRAY, X)]),
    ("the condition has dtype int, expected bool", [IfStmt(M, ())]),
    ("the condition has dtype real, expected bool", [WhileStmt(X, ())]),
    ("the condition has dtype real, expected bool", [CheckStmt(X, SITE, (X,))]),
    ("the trip count has dtype real, expected int", [ForStmt(VARIABLE, X, ())]),
    ("the check has 0 values", [CheckStmt(X > 0, SITE)]),
    (f"the check has {MAX_ERROR_VALUES + 1} values", [CheckStmt(X > 0, SITE, (X,) * (MAX_ERROR_VALUES + 1))]),
    (
        "the result buffer is not a scalar of dtype int",
        [DeclareStmt(SCALAR), LapackCallStmt(SCALAR, "dpotrf", ())],
    ),
    ("an argument of an RNG call is not real", [DeclareStmt(SCALAR), RngCallStmt(SCALAR, "poisson", (M,))]),
    (
        "an address is only valid as",
        [DeclareStmt(INT_SCALAR), make_store(INT_SCALAR, 0, make_address(INPUT))],
    ),
    ("an address is only valid as", [add_to_target(to_real(make_address(INPUT)))]),
    ("read of a buffer that is not in scope", [add_to_target(make_load(SCALAR))]),
    ("read of a buffer that is not in scope", USE_AFTER_BLOCK),
    ("store to a buffer that is not in scope", [make_store(SCALAR, 0, X), DeclareStmt(SCALAR)]),
    ("resize of a buffer that is not in scope", [ResizeStmt(Buffer("real"), M)]),
    (
        "declaration of a buffer that is already in scope",
        [DeclareStmt(SCALAR), make_loop(DeclareStmt(SCALAR))],
    ),
    ("declaration of a buffer that is not local", [DeclareStmt(INPUT)]),
    (
        "read of an induction variable that is not in scope",
        [make_loop(), add_to_target(to_real(VARIABLE.value))],
    ),
    ("the induction variable is already bound", [make_loop(make_loop())]),
    ("store to a constant buffer", [make_store(copy_to_constant_buffer(np.ones(2)), 0, X)]),
    ("store to the input argument", [make_store(INPUT, 0, Y)]),
]


@pytest.mark.parametrize(("message", "body"), INVALID_BODIES, ids=[message for message, _ in INVALID_BODIES])
def test_verifier_rejects_invalid_ir(message, body):
    with pytest.raises(InvalidIrError, match=re.escape(message)):
        verify_ir(tuple(body))


def test_verifier_accepts_every_statement_type():
    verify_ir(build_every_statement_type())


def test_verifier_lets_differentiated_code_use_a_buffer_after_its_block_but_not_before():
    verify_ir(USE_AFTER_BLOCK, is_differentiated=True)
    with pytest.raises(InvalidIrError):
        verify_ir(USE_AFTER_BLOCK[::-1], is_differentiated=True)


def test_verifier_error_names_the_statement_and_the_stage():
    body = (*make_definition(INT_SCALAR, 1), *USE_AFTER_BLOCK)
    with pytest.raises(InvalidIrError) as caught:
        verify_snapshot(IrSnapshot("density", "loop_fusion", (), body))
    assert str(caught.value).endswith(": target += s1")
    assert caught.value.__notes__ == ["in function 'density', after stage 'loop_fusion'"]


CONTROL_FLOW_PROGRAM = """
    functions { vector pad(real x) { if (x > 0) return [x, x]'; return [x, x, 1]'; } }
    transformed data { real shift = normal_rng(0, 1); }
    parameters { real a; cov_matrix[2] S; }
    model {
      real x = a;
      while (x < 3) { vector[size(pad(x))] v = pad(x); x += exp(v[1] - shift) + 1; }
      target += -square(x) - log_determinant(S) - trace(S);
    }
    generated quantities { int k = poisson_rng(exp(a)); print(k); }
"""


@pytest.mark.parametrize("name", [*PROGRAMS, "control_flow"])
def test_ir_is_valid_after_every_stage(name):
    source, data = (PROGRAMS[name], DATA) if name in PROGRAMS else (CONTROL_FLOW_PROGRAM, None)
    snapshots = collect_snapshots(source, data, value=True)
    assert {"lowering", "store_forwarding", "autodiff", "codegen"} <= {
        snapshot.stage for snapshot in snapshots
    }
    for snapshot in snapshots:
        verify_snapshot(snapshot)


# Snapshots and the pass manager


def test_snapshots_chain_from_lowering_through_the_passes_to_autodiff():
    snapshots = collect_snapshots(PROGRAMS["regression"], DATA)
    stages = [
        snapshot for snapshot in snapshots if snapshot.function == "density" or snapshot.stage == "autodiff"
    ]
    assert {snapshot.stage for snapshot in stages} == {"lowering", *DENSITY_PIPELINE, "autodiff"}
    assert [snapshot.before for snapshot in stages] == [(), *(snapshot.after for snapshot in stages[:-1])]


def test_precomputed_statements_form_the_prepare_entry_point():
    snapshots = collect_snapshots(PROGRAMS["regression"], DATA)
    precomputed = tuple(statement for snapshot in snapshots for statement in snapshot.precomputed)
    assert precomputed
    assert precomputed == [snapshot for snapshot in snapshots if snapshot.function == "prepare"][-1].after


def test_codegen_snapshot_marks_no_loop_inside_a_vectorized_loop():
    (snapshot,) = (
        snapshot
        for snapshot in collect_snapshots(PROGRAMS["regression"], DATA)
        if (snapshot.function, snapshot.stage) == ("gradient", "codegen")
    )
    text = snapshot.format_bodies()[1]
    assert re.search(r"^for .* vectorized\(\d+\):$", text, re.MULTILINE)
    assert not re.search(r"^for .* vectorized.*\n(    .*\n)*    .* vectorized", text, re.MULTILINE)


def test_skipped_passes_do_not_run():
    snapshots = collect_snapshots(PROGRAMS["regression"], DATA, skip=PASS_NAMES)
    assert {snapshot.stage for snapshot in snapshots} == {"lowering", "autodiff", "codegen"}
    assert not any(snapshot.vector_widths for snapshot in snapshots)


def test_unknown_pass_name_in_skip_is_rejected():
    with pytest.raises(ValueError, match=r"unknown pass names \['unroll'\].*'loop_unrolling'"):
        compile_model("parameters { real x; } model { x ~ normal(0, 1); }", skip={"unroll", "loop_fusion"})
