"""Compiles a set of entry points to machine code, and calls them from Python."""

import ctypes
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from sledge.density import ERROR_SITE, JACOBIAN_WEIGHT, MAX_ERROR_VALUES, STATUS, Floats

from ..ir.buffers import allocate_aligned
from ..ir.statements import Body, CheckSite, Stmt
from .function_emitter import FunctionEmitter
from .jit import JitLibrary, Processor, compile_assembly, get_host_processor
from .llvm_builder import BRANCH_WEIGHTS, LlvmFunctionBuilder
from .loop_vectorization import VectorizationPlan, is_long_running

_MIN_OPERATIONS_TO_OPTIMIZE = 2e6
"""Fewer operations, over all calls, run in less time than LLVM's optimizing instruction selection takes."""

_ENTRY_POINT_TYPE = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_void_p] * 3)
_ROW_DRIVER_TYPE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4, *[ctypes.c_int64] * 3)

_ROW_DRIVER_ASSEMBLY = f"""
define void @call_for_rows(ptr %entry_point, ptr %workspace, ptr %input, ptr %output,
                           i64 %row_count, i64 %input_stride, i64 %output_stride) {{
entry:
  %status_pointer = getelementptr double, ptr %workspace, i64 {STATUS}
  br label %loop
loop:
  %row = phi i64 [0, %entry], [%next_row, %loop]
  %input_offset = mul i64 %row, %input_stride
  %output_offset = mul i64 %row, %output_stride
  %input_row = getelementptr i8, ptr %input, i64 %input_offset
  %output_row = getelementptr i8, ptr %output, i64 %output_offset
  call double %entry_point(ptr %workspace, ptr %input_row, ptr %output_row)
  %next_row = add i64 %row, 1
  %status = load double, ptr %status_pointer
  %is_ok = fcmp oeq double %status, 0.0
  %has_next_row = icmp slt i64 %next_row, %row_count
  %continues = and i1 %is_ok, %has_next_row
  br i1 %continues, label %loop, label %exit
exit:
  ret void
}}
"""


@dataclass(frozen=True)
class EntryPoint:
    """The IR of `double f(double *workspace, double *input, double *output)`, which returns the target."""

    body: Body
    expected_calls: float
    """The approximate number of calls, which decides how much compile time to spend on the function."""
    zeroed_output_count: int = 0
    """The number of leading output elements that are set to zero on entry."""
    is_log_density: bool = False
    """Whether the caller uses the returned target, so that NaN can report a numerical failure."""


class JitModule:
    """Compiled entry points. It keeps alive their machine code and the shared buffers that it points to."""

    def __init__(self, entry_points: Mapping[str, EntryPoint], processor: Processor | None = None) -> None:
        processor = processor or get_host_processor()
        self._entry_points = entry_points
        self._check_sites: list[CheckSite] = []
        self.costs: dict[str, float] = {}
        """The estimated operation count of one call of each entry point."""
        self.vector_widths: dict[str, dict[Stmt, int]] = {}
        """For each entry point, the vector width of each vectorized loop."""
        self.static_element_count = 0
        """The part of a workspace that holds the header and the statically allocated buffers."""
        self._workspace_element_count = 0
        declarations: dict[str, str] = {}
        functions = [
            self._emit_function(name, entry_point, processor, declarations)
            for name, entry_point in entry_points.items()
        ]
        assembly = "\n".join([*functions, *declarations.values(), BRANCH_WEIGHTS])
        self._library = compile_assembly(assembly, entry_points, processor)

    def _emit_function(
        self, name: str, entry_point: EntryPoint, processor: Processor, declarations: dict[str, str]
    ) -> str:
        """Return the LLVM definition of `entry_point`, and record its cost and its workspace size."""
        plan = VectorizationPlan(entry_point.body, processor.register_width, entry_point.expected_calls)
        llvm = LlvmFunctionBuilder(declarations)
        emitter = FunctionEmitter(llvm, plan, self._check_sites, is_log_density=entry_point.is_log_density)
        if entry_point.zeroed_output_count:
            emitter.allocator.emit_memset("%output", str(entry_point.zeroed_output_count), 0)
        emitter.emit_function_body(entry_point.body)
        self.costs[name] = plan.cost
        self.vector_widths[name] = emitter.vector_widths
        self._workspace_element_count = max(
            self._workspace_element_count, emitter.allocator.finalize_layout()
        )
        self.static_element_count = max(self.static_element_count, emitter.allocator.static_element_count)
        arguments = "ptr noalias %workspace, ptr noalias %input, ptr noalias %output"
        is_cold = plan.cost * entry_point.expected_calls < _MIN_OPERATIONS_TO_OPTIMIZE
        attributes = f'nounwind {"noinline optnone" if is_cold else ""} "no-builtins"'
        return "\n".join(
            [f"define double @{name}({arguments}) {attributes} {{\nentry:", *llvm.prologue, *llvm.lines, "}"]
        )

    def get_address(self, name: str) -> int:
        """Return the address of the entry point `name`, or 0 if the module has no such entry point."""
        return self._library[name] if name in self._entry_points else 0

    def is_long_running(self, name: str) -> bool:
        """Return whether the entry point `name` has a loop that polls the stop flag."""
        return any(is_long_running(statement) for statement in self._entry_points[name].body)

    def create_workspace(self) -> Floats:
        """Allocate a workspace that suits every entry point of the module, with a Jacobian weight of 1."""
        workspace = allocate_aligned(self._workspace_element_count)
        workspace[JACOBIAN_WEIGHT] = 1
        return workspace

    def call_entry_point(self, name: str, workspace: Floats, inputs: Floats, outputs: Floats) -> float:
        """Reset the status in `workspace`, call the entry point `name`, and return its result."""
        workspace[STATUS] = 0
        function = _ENTRY_POINT_TYPE(self.get_address(name))
        return float(function(workspace.ctypes.data, inputs.ctypes.data, outputs.ctypes.data))

    def call_for_rows(self, name: str, workspace: Floats, inputs: Floats, outputs: Floats) -> None:
        """Call the entry point `name` on each row of `inputs` and `outputs`, up to the first error."""
        workspace[STATUS] = 0
        if len(inputs):
            pointers = (array.ctypes.data for array in (workspace, inputs, outputs))
            driver = _ROW_DRIVER_TYPE(_compile_row_driver()["call_for_rows"])
            driver(self.get_address(name), *pointers, len(inputs), inputs.strides[0], outputs.strides[0])

    def get_failed_check(self, workspace: Floats, site_index: int = ERROR_SITE) -> tuple[CheckSite, str]:
        """Return the site of the check that is recorded at `workspace[site_index]`, and its message."""
        site = self._check_sites[int(workspace[site_index])]
        values = workspace[site_index + 1 :][:MAX_ERROR_VALUES]
        return site, site.message.format(*(f"{value:.15g}" for value in values))


@cache
def _compile_row_driver() -> JitLibrary:
    """Compile the native loop behind `JitModule.call_for_rows`, once for each process."""
    return compile_assembly(_ROW_DRIVER_ASSEMBLY, ["call_for_rows"], get_host_processor())
