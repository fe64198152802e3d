"""`Model`: a Stan program, compiled to machine code for one dataset."""

import sys
import threading
import time
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sledge.density import PRINT_BUFFER_SIZE, REJECT, STATUS, Density, Floats
from sledge.errors import DataElement, Problem, RunError
from sledge.frontend.data.arrays import InvalidElementError, conform_to_shape
from sledge.frontend.data.validation import locate_element_errors, read_data
from sledge.frontend.stan import ast
from sledge.frontend.stan.errors import report_compile_errors
from sledge.frontend.stan.type_checker import check_program
from sledge.frontend.stan.types import MAX_INT, MIN_INT

from .codegen.jit import Processor
from .codegen.jit_module import EntryPoint, JitModule
from .codegen.memory import HAS_NUMERICAL_FAILURE, NUMERICAL_FAILURE_SITE
from .entry_points import build_entry_points
from .execution import EntryPointRunner, set_rng_pointer
from .ir.snapshots import IrObserver
from .ir.statements import Body
from .ir.values import make_data_variable
from .lowering.expressions import LoweringScope
from .lowering.printing import decode_printed_lines
from .lowering.program import ProgramLowering
from .lowering.transformed_data import TransformedDataLowering
from .passes.pass_manager import PassManager
from .stdlib import LIBRARY

_RECURSION_LIMIT = 50_000


class Model:
    """A compiled program with its data: the log density, and the maps between positions and variables."""

    def __init__(
        self,
        program: ast.Program,
        data: Mapping[str, NDArray[Any]],
        *,
        seed: int,
        gradient: bool,
        value: bool,
        constrained: bool = False,
        checked_data: Collection[str] = (),
        stop_event: threading.Event | None = None,
        processor: Processor | None = None,
        skip: Collection[str] = (),
        transformed_data_prints: list[str] | None = None,
        ir_observer: IrObserver | None = None,
    ) -> None:
        """Run the transformed data block, with `seed` for its RNG, and compile the other blocks.

        `gradient` and `value` select the entry points of the log density: with and without its gradient.
        With `constrained`, a position holds constrained values (matrices in column-major order), there is no
        Jacobian, and a value that violates its constraint is rejected.
        The sizes and bounds of each data variable are checked, unless `checked_data` names it.
        Setting `stop_event` cancels the compiled code that this class runs once, such as transformed data.
        `skip` names the passes to disable; a name that is not in `PASS_NAMES` raises ValueError.
        `transformed_data_prints` receives the lines that transformed data prints, even if it then fails.
        `ir_observer` is called with a snapshot of the IR after each compiler stage.
        """
        sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))
        pass_manager = PassManager(skip, ir_observer)
        self._program, self._runner = (
            program,
            EntryPointRunner(program.source, stop_event, processor, ir_observer),
        )
        self._transformed_data_rng = np.random.default_rng(seed)
        self._transformed_data_prints = [] if transformed_data_prints is None else transformed_data_prints
        self._unconstrain_modules: dict[frozenset[str], JitModule] = {}
        start_time = time.perf_counter()
        scope: LoweringScope = {
            declaration.name: make_data_variable(declaration.type, data[declaration.name])
            for declaration in program.data
        }
        unchecked_data = {name: array for name, array in data.items() if name not in checked_data}
        self.data_seconds = time.perf_counter() - start_time
        """The part of the constructor's run time that was spent on the data and not on compilation."""
        with report_compile_errors(program.source, RunError):
            transformed_data = TransformedDataLowering(
                program, scope, unchecked_data, self._run_transformed_data
            )
            self._lowering = ProgramLowering(
                program, transformed_data, constrained=constrained, gradient=gradient
            )
        module = self._compile_entry_points(pass_manager, gradient=gradient, value=value)
        if pass_manager.revise_plans():
            module = self._compile_entry_points(pass_manager, gradient=gradient, value=value)
        self.jit_module = module
        self.data_seconds += pass_manager.data_seconds
        parameters = self._lowering.parameter_layout
        self.variables = tuple(self._lowering.outputs)
        """The output variables, in the order of their columns in the rows of `write_array`."""
        self.coordinates = parameters.coordinates
        """The slice of a position that holds each parameter."""
        bounds = (
            np.array(self.compute_bounds())
            if parameters.position_size > parameters.dimension
            else np.empty((2, 0))
        )
        self.density = Density(
            dimension=parameters.dimension,
            discrete_bounds=bounds[:, parameters.dimension :].T.clip(MIN_INT, MAX_INT).astype(np.int64, "C"),
            gradient_entry=module.get_address("gradient"),
            value_entry=module.get_address("value"),
            create_workspace=module.create_workspace,
            operation_count=int(module.costs.get("gradient") or 2 * module.costs.get("value", 0)) + 1,
            diagnose_failure=self._diagnose_failure,
        )
        self._density_entry_point = "gradient" if gradient else "value"

    def evaluate_log_density(self, position: Floats) -> tuple[float, Floats]:
        """Return the log density, with its Jacobian, and the gradient (zeros unless it was compiled)."""
        gradient = np.zeros(self.density.dimension)
        position = np.ascontiguousarray(position, np.float64).reshape(
            self._lowering.parameter_layout.position_size
        )
        workspace = self.jit_module.create_workspace()
        return self.jit_module.call_entry_point(
            self._density_entry_point, workspace, position, gradient
        ), gradient

    def write_array(self, workspace: Floats, positions: Floats, rng: np.random.Generator) -> Floats:
        """Return a row of `variables` for each of `positions`: constrain it and run generated quantities."""
        rows = np.empty((len(positions), self._lowering.column_count))
        set_rng_pointer(workspace, rng)
        self.jit_module.call_for_rows("generate", workspace, np.ascontiguousarray(positions), rows)
        self._runner.raise_for_status(self.jit_module, workspace)
        return rows

    def get_printed_lines(self, *workspaces: Floats) -> list[str]:
        """Return the lines that `print` wrote in transformed data, and then on each of `workspaces`."""
        lines = (line for workspace in workspaces for line in decode_printed_lines(self._program, workspace))
        return [*self._transformed_data_prints, *lines]

    def raise_for_numerical_failure(self, prefix: str, *workspaces: Floats) -> None:
        """Raise `RunError` if a function could not be computed in any log density call on `workspaces`.

        The error has the function's source location, and its message starts with `prefix`.
        """
        for workspace in workspaces:
            if workspace[HAS_NUMERICAL_FAILURE]:
                site, message = self.jit_module.get_failed_check(workspace, NUMERICAL_FAILURE_SITE)
                raise RunError(ast.make_problem(self._program.source, site.location, prefix + message))

    def compute_bounds(self) -> tuple[Floats, Floats]:
        """Return the declared lower and upper bounds of each element of a position.

        A bound is infinite if it is absent or depends on a parameter.
        """
        module = self._runner.compile_module({"bounds": EntryPoint(self._lowering.lower_bounds(), 1)})
        bounds = np.repeat([[-np.inf], [np.inf]], self._lowering.parameter_layout.position_size, axis=1)
        self._runner.raise_for_status(module, self._runner.run_entry_point(module, "bounds", outputs=bounds))
        return bounds[0], bounds[1]

    def unconstrain(
        self, init: Mapping[str, NDArray[Any]], default_position: Floats, pointer: str = "/init"
    ) -> Floats:
        """Return `default_position` with the parameters in `init` set from their constrained values.

        `pointer` is the JSON pointer to `init` in the job, for the error if a value is invalid.
        """
        names, runner = frozenset(init), self._runner
        if names not in self._unconstrain_modules:
            entry_point = EntryPoint(self._lowering.lower_unconstrain(names), 1)
            self._unconstrain_modules[names] = runner.compile_module({"unconstrain": entry_point})
        module, row = self._unconstrain_modules[names], np.zeros(self._lowering.column_count)
        for variable in self.variables:
            if (value := init.get(variable.name)) is not None:
                with locate_element_errors(pointer, variable.name):
                    value = conform_to_shape(value, variable.shape)
                row[variable.offset : variable.offset + variable.size] = value.ravel()
        position = default_position.copy()
        workspace = runner.run_entry_point(
            module, "unconstrain", np.concatenate([default_position, row]), position
        )
        if workspace[STATUS] == REJECT:
            site, message = module.get_failed_check(workspace)
            for declaration in self._program.parameters:
                if declaration.location == site.location and declaration.name in init:
                    raise RunError(Problem(message, DataElement(declaration.name).to_pointer(pointer)))
        runner.raise_for_status(module, workspace, "init has an invalid value: ")
        for name in init:
            if not np.isfinite(position[self.coordinates[name]]).all():
                with locate_element_errors(pointer, name):
                    raise InvalidElementError((), "is on the boundary of its constraint, but must be inside")
        return position

    def _compile_entry_points(self, pass_manager: PassManager, *, gradient: bool, value: bool) -> JitModule:
        """Optimize and compile the blocks that depend on the parameters, and run "prepare"."""
        with report_compile_errors(self._program.source, RunError):
            entry_points = build_entry_points(
                self._lowering, pass_manager, self._runner.ir_observer, gradient=gradient, value=value
            )
        module = self._runner.compile_module(entry_points)
        self._run_prepare(module)
        return module

    def _run_transformed_data(self, body: Body) -> None:
        """Compile and run `body`, a part of the transformed data block."""
        self._run_prepare(self._runner.compile_module({"prepare": EntryPoint(body, 1)}))

    def _run_prepare(self, module: JitModule) -> None:
        """Run the "prepare" entry point of `module`, collect what it prints, and update `data_seconds`."""
        start_time = time.perf_counter()
        workspace = self._runner.run_entry_point(module, "prepare", rng=self._transformed_data_rng)
        self._transformed_data_prints[:] = self.get_printed_lines(workspace)[:PRINT_BUFFER_SIZE]
        self._runner.raise_for_status(module, workspace)
        self.data_seconds += time.perf_counter() - start_time

    def _diagnose_failure(self, position: Floats) -> RunError:
        """Return an error that names the cause of a failed or non-finite evaluation at `position`.

        It recompiles the log density without optimizations and with a finiteness check after each statement.
        """
        runner, prefix = self._runner, "no starting point was found; at the first one tried, "
        # The original entry point runs first: it can overflow the tape where the checked one never ends.
        gradient = np.zeros(self.density.dimension)
        workspace = runner.run_entry_point(self.jit_module, self._density_entry_point, position, gradient)
        if workspace[STATUS] != REJECT and (error := runner.get_runtime_error(self.jit_module, workspace)):
            return error
        checked_module = runner.compile_module(
            {"checked_density": EntryPoint(self._lowering.lower_log_density(check_finite=True), 1)}
        )
        workspace = runner.run_entry_point(checked_module, "checked_density", position)
        if error := runner.get_runtime_error(
            checked_module, workspace, prefix if workspace[STATUS] == REJECT else ""
        ):
            return error
        names = [
            name for name, indices in self.coordinates.items() if not np.isfinite(gradient[indices]).all()
        ]
        subject = f"the gradient for {', '.join(names)}" if names else "the log density"
        return RunError(Problem(f"{prefix}{subject} is not finite", ast.MODEL_POINTER))


_PRELOAD_PROGRAM = """
data { int n; vector[n] x; }
transformed data { real m = mean(x); }
parameters { vector[n] a; real<lower=0> s; }
transformed parameters { vector[n] b = m + s * a; }
model { a ~ student_t(4, 0, s); for (i in 1:n) x[i] ~ normal(b[i], exp(a[i])); }
generated quantities { real y = normal_rng(m, s); }
"""


def preload_compiler() -> None:
    """Compile a small model, so that forked jobs inherit the lazy initialization of LLVM and the passes."""
    program = check_program(_PRELOAD_PROGRAM, LIBRARY)
    model = Model(
        program, read_data(program, {"n": 9, "x": list(range(9))}), seed=0, gradient=True, value=True
    )
    model.write_array(model.density.create_workspace(), np.zeros((1, 10)), np.random.default_rng(0))
