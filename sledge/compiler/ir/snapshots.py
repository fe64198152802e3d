"""Snapshots of the loop IR between compiler stages, which `Model` passes to its `ir_observer`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from .printer import IrPrinter
from .statements import Body, Stmt


@dataclass(frozen=True)
class IrSnapshot:
    """The IR of one function before and after one compiler stage."""

    function: str
    """An entry point's name, or "density" for the body that "gradient" and "value" are derived from."""
    stage: str
    """The name of a pass, "lowering", "autodiff" or "codegen". Codegen leaves the IR unchanged."""
    before: Body
    after: Body
    precomputed: Body = ()
    """The statements that the stage appended to the "prepare" entry point, which runs once."""
    vector_widths: Mapping[Stmt, int] = field(default_factory=dict)
    """For the "codegen" stage, the vector width of each loop in `after` that is vectorized."""

    def format_bodies(self) -> tuple[str, str, str]:
        """Return the text of `before`, `after` and `precomputed`, with the same names in all three."""
        printer = IrPrinter()
        return (
            printer.format_body(self.before),
            printer.format_body(self.after, self.vector_widths),
            printer.format_body(self.precomputed),
        )


type IrObserver = Callable[[IrSnapshot], None]
