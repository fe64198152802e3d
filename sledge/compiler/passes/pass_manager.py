"""The pass manager: the names of the optimization passes, and the pipelines that order them."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial

from ..ir.builder import IrBuilder
from ..ir.snapshots import IrObserver, IrSnapshot
from ..ir.statements import Body, ForStmt, IfStmt, Stmt
from .data_expressions import precompute_data_expressions
from .lookup_tables import build_lookup_tables
from .loop_fusion import fuse_loops
from .loop_invariant_code_motion import (
    hoist_invariant_effects,
    hoist_invariant_expressions,
    hoist_invariant_statements,
)
from .loop_unrolling import unroll_loops
from .loop_versioning import version_loops
from .partial_evaluation import precompute_data_statements, precompute_data_terms
from .predictive_commoning import promote_recurrences
from .qr_reduction import QrReduction
from .reduction_fusion import fuse_reductions
from .row_deduplication import deduplicate_rows
from .store_forwarding import forward_stores
from .sufficient_statistics import extract_sufficient_statistics

DENSITY_PIPELINE = (
    "store_forwarding",
    "licm_statements",
    "loop_unrolling",
    "store_forwarding",
    "reduction_fusion",
    "loop_fusion",
    "store_forwarding",
    "reduction_fusion",
    "licm_effects",
    "partial_evaluation_statements",
    "partial_evaluation_terms",
    "loop_versioning",
    "row_deduplication",
    "sufficient_statistics",
    "licm_expressions",
    "qr_reduction",
    "loop_unrolling",
    "store_forwarding",
    "lookup_tables",
    "partial_evaluation_expressions",
    "licm_expressions",
)
"""The passes for the log density, before autodiff. "licm" is loop-invariant code motion."""
WRITE_ARRAY_PIPELINE = (
    "store_forwarding",
    "licm_statements",
    "partial_evaluation_statements",
    "partial_evaluation_terms",
)
"""The passes for generated quantities, which run too rarely to amortize the other passes."""
POST_AUTODIFF_PIPELINE = ("predictive_commoning",)
"""The passes that run after autodiff, because they also speed up the reverse sweep."""
LOOP_VECTORIZATION = "loop_vectorization"
"""The name under which `skip` disables loop vectorization, which is part of codegen."""
PASS_NAMES = frozenset(
    (*DENSITY_PIPELINE, *WRITE_ARRAY_PIPELINE, *POST_AUTODIFF_PIPELINE, LOOP_VECTORIZATION)
)


class PassManager:
    """Runs pipelines of passes, except those named in `skip`, and reports each run to `ir_observer`.

    Every pass preserves the log density and its gradient up to rounding, so any subset may be skipped.
    """

    def __init__(self, skip: Collection[str] = (), ir_observer: IrObserver | None = None) -> None:
        if unknown_names := sorted(set(skip) - PASS_NAMES):
            raise ValueError(
                f"skip has unknown pass names {unknown_names}; expected any of {sorted(PASS_NAMES)}"
            )
        self._skip, self._ir_observer = frozenset(skip), ir_observer
        self.precompute_builder = builder = IrBuilder()
        """Collects the data-only statements that passes move to the "prepare" entry point."""
        self.data_seconds = 0.0
        """The time that passes spent processing the data, which does not count as compile time."""
        self._qr_reduction = QrReduction(builder)
        self._passes: dict[str, Callable[[Body], Body]] = {
            "store_forwarding": forward_stores,
            "loop_unrolling": unroll_loops,
            "reduction_fusion": fuse_reductions,
            "loop_fusion": fuse_loops,
            "licm_statements": hoist_invariant_statements,
            "licm_effects": hoist_invariant_effects,
            "licm_expressions": hoist_invariant_expressions,
            "partial_evaluation_statements": partial(precompute_data_statements, precompute_builder=builder),
            "partial_evaluation_terms": partial(precompute_data_terms, precompute_builder=builder),
            "partial_evaluation_expressions": partial(
                precompute_data_expressions, precompute_builder=builder
            ),
            "loop_versioning": version_loops,
            "row_deduplication": _make_loop_pass(self._deduplicate_rows),
            "sufficient_statistics": _make_loop_pass(
                partial(extract_sufficient_statistics, precompute_builder=builder)
            ),
            "qr_reduction": _make_loop_pass(self._qr_reduction.reduce_loop),
            "lookup_tables": build_lookup_tables,
            "predictive_commoning": promote_recurrences,
        }

    def is_enabled(self, pass_name: str) -> bool:
        return pass_name not in self._skip

    def run_pipeline(self, function: str, body: Body, pipeline: Sequence[str]) -> Body:
        """Run the passes of `pipeline` on `body`, and return the statements that remain to run on each call.

        A pass is not repeated on its previous output. `function` labels the snapshots for the observer.
        """
        last_outputs: dict[str, Body] = {}
        for name in pipeline:
            if self.is_enabled(name) and last_outputs.get(name) != body:
                before, precomputed_count = body, len(self.precompute_builder.statements)
                body = last_outputs[name] = self._passes[name](body)
                if self._ir_observer:
                    precomputed = tuple(self.precompute_builder.statements[precomputed_count:])
                    self._ir_observer(IrSnapshot(function, name, before, body, precomputed))
        return body

    def revise_plans(self) -> bool:
        """Check the values that "prepare" computed, and return whether the pipelines must run again.

        The second run takes those values into account, and needs no further check.
        """
        self.precompute_builder.statements.clear()
        return self._qr_reduction.revise_plans()

    def _deduplicate_rows(self, loop: ForStmt) -> Body:
        """Run `deduplicate_rows`, and add its run time to `data_seconds`."""
        start_time = time.perf_counter()
        deduplicated = deduplicate_rows(loop)
        self.data_seconds += time.perf_counter() - start_time
        return deduplicated


def _make_loop_pass(rewrite_loop: Callable[[ForStmt], Body]) -> Callable[[Body], Body]:
    """Return a pass that applies `rewrite_loop` to each top-level loop with a constant trip count.

    The frequent version of a versioned loop counts as top-level.
    """

    def rewrite_statement(statement: Stmt) -> Body:
        if isinstance(statement, IfStmt) and statement.is_rare:
            return (replace(statement, else_body=run_pass(statement.else_body)),)
        if isinstance(statement, ForStmt) and statement.trip_count.is_constant:
            return rewrite_loop(statement)
        return (statement,)

    def run_pass(body: Body) -> Body:
        return tuple(result for statement in body for result in rewrite_statement(statement))

    return run_pass
