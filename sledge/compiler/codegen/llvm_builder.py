"""Builds one function as LLVM assembly. Values and labels are numbered, so no user text can reach LLVM."""

import itertools
import struct
from collections.abc import Iterator
from contextlib import contextmanager

from ..ir.buffers import DType

_LLVM_TYPES = {"real": "double", "int": "i64", "bool": "i1"}
_INTRINSIC_SUFFIXES = {"real": "f64", "int": "i64", "bool": "i1"}

BRANCH_WEIGHTS = '!0 = !{!"branch_weights", i32 100000, i32 1}\n!1 = !{!"branch_weights", i32 1, i32 100000}'
"""The module-level metadata with which `emit_exit_unless` marks its exit as unlikely."""


def format_type(dtype: DType, width: int = 1) -> str:
    """Return the LLVM type of `dtype`: a scalar type if `width` is 1, and otherwise a vector type."""
    return _LLVM_TYPES[dtype] if width == 1 else f"<{width} x {_LLVM_TYPES[dtype]}>"


def format_literal(number: float, dtype: DType, width: int = 1) -> str:
    """Return the LLVM constant with `number` in `width` lanes. Reals are exact; ints wrap to 64 bits."""
    text = f"0x{struct.pack('>d', number).hex()}" if dtype == "real" else str(int(number))
    if dtype == "int":
        text = str((int(number) + 2**63) % 2**64 - 2**63)
    return text if width == 1 else f"splat ({_LLVM_TYPES[dtype]} {text})"


def format_pointer(address: int) -> str:
    """Return the LLVM constant for an absolute `address` in this process."""
    return f"inttoptr (i64 {address} to ptr)"


def format_intrinsic_suffix(dtype: DType, width: int) -> str:
    """Return the type suffix of an overloaded LLVM intrinsic, such as `v4f64`."""
    return (f"v{width}" if width > 1 else "") + _INTRINSIC_SUFFIXES[dtype]


def format_lane_indices(width: int) -> str:
    """Return the LLVM vector constant `<0, 1, ..., width - 1>`."""
    return f"<{', '.join(f'i64 {lane}' for lane in range(width))}>"


class LlvmFunctionBuilder:
    """Collects the instructions of one function. Operands and results are strings of LLVM assembly."""

    def __init__(self, declarations: dict[str, str]) -> None:
        """`declarations` belongs to the module, and receives a `declare` line for each named callee."""
        self._declarations = declarations
        self._ids = itertools.count()
        self.prologue: list[str] = []
        """The instructions at the start of the entry block, which precede `lines`."""
        self.lines: list[str] = []
        self._current_block = "entry"

    def create_name(self) -> str:
        """Return a fresh SSA value name."""
        return f"%v{next(self._ids)}"

    def create_label(self) -> str:
        """Return a fresh basic block label."""
        return f"b{next(self._ids)}"

    def emit(self, instruction: str) -> None:
        """Append an `instruction` that has no result."""
        self.lines.append(instruction)

    def emit_value(self, instruction: str) -> str:
        """Append `instruction`, and return the SSA name of its result."""
        name = self.create_name()
        self.lines.append(f"{name} = {instruction}")
        return name

    def emit_alloca(self, llvm_type: str) -> str:
        """Return a pointer to a new, zeroed stack slot, which LLVM will promote to a register."""
        name = self.create_name()
        self.prologue += [f"{name} = alloca {llvm_type}", f"store {llvm_type} zeroinitializer, ptr {name}"]
        return name

    def emit_call(self, return_type: str, callee: str, *arguments: tuple[str, str], flags: str = "") -> str:
        """Call `callee`, an `@name` or a pointer, on `(type, value)` pairs. A void call returns ""."""
        if callee.startswith("@"):
            types = ", ".join(llvm_type for llvm_type, _ in arguments)
            self._declarations[callee] = f"declare {return_type} {callee}({types})"
        instruction = (
            f"call {flags} {return_type} {callee}({', '.join(' '.join(pair) for pair in arguments)})"
        )
        if return_type != "void":
            return self.emit_value(instruction)
        self.emit(instruction)
        return ""

    def start_block(self, label: str) -> None:
        """Start the basic block `label`. The previous block must already have a terminator."""
        self.emit(f"{label}:")
        self._current_block = label

    def enter_block(self, label: str) -> None:
        """Terminate the current basic block with a branch to `label`, and start that block."""
        self.emit(f"br label %{label}")
        self.start_block(label)

    @contextmanager
    def emit_if(self, condition: str, *, is_rare: bool = False) -> Iterator[None]:
        """Execute the instructions of the `with` block only if `condition` is true."""
        then_label, end_label = self.create_label(), self.create_label()
        self.emit(f"br i1 {condition}, label %{then_label}, label %{end_label}{', !prof !1' * is_rare}")
        self.start_block(then_label)
        yield
        self.enter_block(end_label)

    @contextmanager
    def emit_exit_unless(self, condition: str) -> Iterator[None]:
        """Execute the `with` block, which must end in a terminator, if `condition` is (rarely) false."""
        exit_label, continue_label = self.create_label(), self.create_label()
        self.emit(f"br i1 {condition}, label %{continue_label}, label %{exit_label}, !prof !0")
        self.start_block(exit_label)
        yield
        self.start_block(continue_label)

    @contextmanager
    def emit_counted_loop(self, limit: str, step: int = 1) -> Iterator[str]:
        """Emit a loop over `range(0, limit, step)` that runs at least once, and yield its index."""
        header, latch, end_label = self.create_label(), self.create_label(), self.create_label()
        next_index, preheader = self.create_name(), self._current_block
        self.enter_block(header)
        index = self.emit_value(f"phi i64 [0, %{preheader}], [{next_index}, %{latch}]")
        yield index
        self.enter_block(latch)
        self.emit(f"{next_index} = add nsw i64 {index}, {step}")
        continues = self.emit_value(f"icmp slt i64 {next_index}, {limit}")
        self.emit(f"br i1 {continues}, label %{header}, label %{end_label}")
        self.start_block(end_label)
