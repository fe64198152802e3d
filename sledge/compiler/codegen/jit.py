"""JIT compilation: compiles LLVM assembly (textual IR) to machine code and links it into this process."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

import llvmlite.binding as llvm

_library_ids = itertools.count()


class JitLibrary(Protocol):
    """Maps exported function names to addresses. The code is unloaded when this is garbage-collected."""

    def __getitem__(self, name: str) -> int: ...


@dataclass(frozen=True)
class Processor:
    """A compilation target: an LLVM CPU name and its comma-separated feature flags."""

    name: str
    features: str

    @property
    def register_width(self) -> int:
        """The number of doubles in a SIMD register."""
        features = self.features.split(",")
        return 8 if "+avx512f" in features else 4 if "+avx" in features else 2


@cache
def get_host_processor() -> Processor:
    return Processor(llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


@cache
def _get_target_machine(processor: Processor) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # The JIT's default large code model would spend an instruction on the address of every constant.
    return llvm.Target.from_default_triple().create_target_machine(
        processor.name, processor.features, opt=2, reloc="pic", codemodel="small"
    )


@cache
def _get_linker() -> Any:
    return llvm.create_lljit_compiler(use_jit_link=True)


def compile_assembly(assembly: str, exports: Iterable[str], processor: Processor) -> JitLibrary:
    """Compile the LLVM `assembly` for `processor`, load it, and export the functions named in `exports`."""
    target_machine = _get_target_machine(processor)
    module = llvm.parse_assembly(assembly)
    module.triple, module.data_layout = target_machine.triple, str(target_machine.target_data)
    # The loops are already optimized, so LLVM only promotes variables to registers and selects instructions.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_dead_code_elimination_pass()
    passes.run(module, llvm.create_pass_builder(target_machine, llvm.create_pipeline_tuning_options()))
    builder = (
        llvm.JITLibraryBuilder().add_object_img(target_machine.emit_object(module)).add_current_process()
    )
    for name in exports:
        builder.export_symbol(name)
    library: JitLibrary = builder.link(_get_linker(), f"model{next(_library_ids)}")
    return library
