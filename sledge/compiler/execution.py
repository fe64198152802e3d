"""Compiles entry points, runs those that are called once, and converts error statuses to `RunError`."""

import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass

import numpy as np

from sledge.density import OK, RNG_POINTER, STATUS, STOP, STOPPED, Floats
from sledge.errors import Problem, RunError
from sledge.frontend.stan import ast
from sledge.spec.compiler_limits import MAX_STATIC_ELEMENTS

from .codegen.jit import Processor
from .codegen.jit_module import EntryPoint, JitModule
from .ir.snapshots import IrObserver, IrSnapshot

_STOP_POLL_SECONDS = 0.05
_EMPTY_ARRAY = np.empty(0)


@dataclass(frozen=True)
class EntryPointRunner:
    """Compiles and runs entry points of the Stan program `source`. Setting `stop_event` cancels a call."""

    source: str
    stop_event: threading.Event | None
    processor: Processor | None
    ir_observer: IrObserver | None

    def compile_module(self, entry_points: Mapping[str, EntryPoint]) -> JitModule:
        """Compile `entry_points`. Raise `RunError` if their static buffers exceed the memory limit."""
        module = JitModule(entry_points, self.processor)
        if self.ir_observer:
            for name, entry_point in entry_points.items():
                body = entry_point.body
                self.ir_observer(
                    IrSnapshot(name, "codegen", body, body, vector_widths=module.vector_widths[name])
                )
        if (element_count := module.static_element_count) > MAX_STATIC_ELEMENTS:
            detail = (
                f"the variables have {element_count} elements in total; the limit is {MAX_STATIC_ELEMENTS}"
            )
            raise RunError(Problem(detail, ast.MODEL_POINTER))
        return module

    def run_entry_point(
        self,
        module: JitModule,
        name: str,
        inputs: Floats = _EMPTY_ARRAY,
        outputs: Floats = _EMPTY_ARRAY,
        rng: np.random.Generator | None = None,
    ) -> Floats:
        """Call the entry point `name` on a new workspace, and return the workspace, which holds the status.

        A long-running entry point runs in another thread; this one copies `stop_event` to the stop flag.
        """
        workspace = module.create_workspace()
        if rng:
            set_rng_pointer(workspace, rng)
        if not module.is_long_running(name):
            module.call_entry_point(name, workspace, inputs, outputs)
            return workspace
        with ThreadPoolExecutor(1) as executor:
            future = executor.submit(module.call_entry_point, name, workspace, inputs, outputs)
            while not wait([future], _STOP_POLL_SECONDS).done:
                workspace[STOP] = self.stop_event is not None and self.stop_event.is_set()
        return workspace

    def get_runtime_error(self, module: JitModule, workspace: Floats, prefix: str = "") -> RunError | None:
        """Return the error for the status in `workspace`, or None if it is OK.

        A failed check's error has the check's source location, and its message starts with `prefix`.
        """
        if workspace[STATUS] == OK:
            return None
        if workspace[STATUS] == STOPPED:
            return RunError(Problem("the program was stopped before it finished", ast.MODEL_POINTER))
        site, message = module.get_failed_check(workspace)
        return RunError(ast.make_problem(self.source, site.location, prefix + message))

    def raise_for_status(self, module: JitModule, workspace: Floats, prefix: str = "") -> None:
        """Raise the error that `get_runtime_error` returns, if any."""
        if error := self.get_runtime_error(module, workspace, prefix):
            raise error


def set_rng_pointer(workspace: Floats, rng: np.random.Generator) -> None:
    """Make compiled code that runs on `workspace` draw from `rng`, which the caller must keep alive."""
    workspace.view(np.int64)[RNG_POINTER] = rng.bit_generator.ctypes.bit_generator.value
