"""A model as a C library: its program for each CPU, and generated predictor functions around them.

Only `memory` and `lifecycle` use the heap, only `threads` uses threads, and only `cpu_detection`
inspects the machine. Each is omitted from a library that does not need it.
"""

from collections.abc import Sequence
from typing import NamedTuple

from lite.errors import InputError, UnsupportedError
from lite.ir.graph import Graph
from lite.ir.verifier import verify_graph
from lite.system.discovery import import_submodules
from lite.system.memory import ALIGNMENT
from lite_targets.cpu.architectures import ARCHITECTURES
from lite_targets.cpu.compiler import find_unsupported_node, generate_code
from lite_targets.cpu.compiler.library.builder import TABLES_SYMBOL, LibraryBuilder
from lite_targets.cpu.compiler.library.header import check_library_name, generate_header
from lite_targets.cpu.compiler.library.lifecycle import get_variant_symbol
from lite_targets.cpu.compiler.library.memory_plan import MemoryPlan
from lite_targets.cpu.compiler.library.model import LibraryModel, Variant
from lite_targets.cpu.compiler.library.server import declare_server, generate_server
from lite_targets.cpu.compiler.library.stack_usage import compute_stack_bound, declare_stack_bound
from lite_targets.cpu.compiler.library.tables import POOL_ALIGNMENT
from lite_targets.cpu.compiler.library.windows_libc import generate_windows_libc
from lite_targets.cpu.compiler.lowering import get_unsupported_reason
from lite_targets.cpu.compiler.output.archive import serialize_archive
from lite_targets.cpu.compiler.output.dll import IMPORT_PREFIX, serialize_dll
from lite_targets.cpu.compiler.output.elf import Chunks, serialize_object
from lite_targets.cpu.compiler.output.import_library import serialize_import_library
from lite_targets.cpu.compiler.output.llvm import UnitCompiler, emit_object_code
from lite_targets.cpu.compiler.output.object_file import STACK_NOTE, ObjectFile, merge_objects
from lite_targets.cpu.compiler.output.shared_object import serialize_shared_object
from lite_targets.cpu.cpus import Cpu
from lite_targets.cpu.llvm_pool import LlvmPool

import_submodules(__name__)

# Code reaches the weights with 32-bit signed displacements.
_MAX_LIBRARY_BYTES = 2**31 - 2**24
_FUNCTION_ALIGNMENT = 16


class Library(NamedTuple):
    """A compiled library, before it is written in one of the file formats."""

    name: str
    object_file: ObjectFile
    header: str
    arena_bytes: int
    has_threads: bool
    is_bare_metal: bool
    is_dll: bool
    stack_bytes: int
    """An upper bound for a microcontroller, and otherwise 0."""
    workspace_bytes: int
    """The part of the arena that depends on the schedule."""
    overwrites_inputs: bool

    @property
    def flash_bytes(self) -> int:
        """The size of the code and the constants, with the most padding that they can need."""
        return sum(len(x.data) + x.alignment - 1 for x in self.object_file.sections if x.is_loaded)

    @property
    def ram_bytes(self) -> int:
        return self.arena_bytes + self.stack_bytes

    def serialize(self, file_name: str) -> Chunks:
        """Return the contents of `file_name`, by its suffix unless `is_dll`. Call it only once."""
        if self.is_dll:
            return serialize_dll(self.object_file, file_name)
        if file_name.lower().endswith(".a"):
            return serialize_archive(self.object_file, self.name)
        if file_name.lower().endswith(".so"):
            if self.is_bare_metal:
                raise InputError(f"a microcontroller needs an .o or .a file, got {file_name}")
            # musl's loader resolves both of glibc's names to itself.
            dependencies = ["libpthread.so.0"] * self.has_threads + ["libc.so.6"]
            return serialize_shared_object(self.object_file, file_name, dependencies)
        return serialize_object(self.object_file)

    def serialize_import_library(self, dll_name: str) -> Chunks:
        """Return the `.lib` file through which a program links to this library as `dll_name`."""
        names = [x.name for x in self.object_file.symbols if x.is_global and x.section]
        return serialize_import_library(dll_name, names)


def compile_library(
    graph: Graph,
    cpus: Sequence[Cpu],
    name: str,
    has_heap: bool = True,
    is_dll: bool = False,
    *,
    served_model_hash: str | None = None,
) -> Library:
    """Compile `graph` for `cpus`, to a library whose symbols start with the identifier `name`.

    With `served_model_hash`, the library has a test server that reports it.
    """
    check_library_name(name)
    if is_dll and served_model_hash:
        raise UnsupportedError("a DLL cannot have a test server")
    if len(architecture_names := dict.fromkeys(cpu.architecture for cpu in cpus)) != 1:
        raise InputError(
            f"the CPUs of a library must have one architecture, got {', '.join(architecture_names)}"
        )
    architecture = ARCHITECTURES[cpus[0].architecture]
    if architecture.is_bare_metal and len(cpus) > 1:
        raise InputError(
            f"a library for a microcontroller has one CPU, got {', '.join(x.name for x in cpus)}"
        )
    if is_dll and cpus[0].architecture != "x86_64":
        raise UnsupportedError(
            f"a DLL must be for x86_64, got {cpus[0].name}, which is {cpus[0].architecture}"
        )
    guards = verify_graph(graph)
    if node := find_unsupported_node(graph):
        raise UnsupportedError(
            f"the operator {node.op.op_name!r} of node {node.name!r} needs Python, so the model "
            f"cannot be a C library: {get_unsupported_reason(node)}"
        )
    # The predictor functions must run on any CPU, to report that it is unsupported.
    baseline_cpu = cpus[0] if architecture.is_bare_metal else architecture.cpus[0]
    has_heap = has_heap and not architecture.is_bare_metal
    cpus = sorted(cpus, key=lambda cpu: -len(cpu.features))
    with LlvmPool() as pool:
        library_compiler, *compilers = (
            UnitCompiler(pool, cpu, architecture.is_bare_metal) for cpu in (baseline_cpu, *cpus)
        )
        variants = [
            Variant(cpu, generate_code(graph, cpu, guards, compiler.submit_unit))
            for cpu, compiler in zip(cpus, compilers, strict=True)
        ]
        model = LibraryModel(name, graph, variants)
        plan = MemoryPlan(model)
        builder = LibraryBuilder(model, plan, baseline_cpu, has_heap, is_dll)
        module, declarations = builder.generate_module(), []
        if served_model_hash:
            generate_server(builder, served_model_hash)
            declarations.append(declare_server(name))
        library_compiler.submit_unit(str(module))
        objects = [*map(_collect_variant, variants, compilers, range(len(variants)))]
        functions = library_compiler.collect_object(builder.exported_names)
        assemblies = library_compiler.collect_assembly(), compilers[0].collect_assembly()
    functions.add_definition(TABLES_SYMBOL, bytes(builder.tables.pool.contents), POOL_ALIGNMENT)
    for symbol, code in builder.machine_code.items():
        functions.add_definition(symbol, code, _FUNCTION_ALIGNMENT, is_code=True)
    imports = builder.imports
    if is_dll and imports:
        objects.append(_compile_windows_libc(builder))
        imports = {x.name for x in objects[-1].symbols if x.name.startswith(IMPORT_PREFIX)}
    object_file = merge_objects([functions, *objects], builder.exported_names)
    if architecture.is_bare_metal:
        # GNU ld warns if only some objects have this note, and newlib's have none.
        object_file.sections = [x for x in object_file.sections if x.name != STACK_NOTE]
    object_file.check_imports(imports, architecture.runtime_function_prefixes)
    if (size := sum(len(x.data) for x in object_file.sections)) > _MAX_LIBRARY_BYTES:
        raise UnsupportedError(
            f"the library would have {size:,} bytes; the limit is {_MAX_LIBRARY_BYTES:,}"
        )
    stack_bytes = (
        compute_stack_bound(*assemblies, builder.exported_names)
        if architecture.is_bare_metal
        else 0
    )
    if stack_bytes:
        declarations.append(declare_stack_bound(name, stack_bytes))
    return Library(
        name,
        object_file,
        generate_header(model, plan, declarations),
        plan.arena_bytes,
        model.is_parallel,
        architecture.is_bare_metal,
        is_dll,
        stack_bytes,
        plan.arena_bytes - plan.fixed_bytes - ALIGNMENT,
        bool(plan.input_offsets),
    )


def _compile_windows_libc(builder: LibraryBuilder) -> ObjectFile:
    """Return an object that defines the imports of `builder`."""
    attributes = builder.module_builder.isa.get_function_attributes()
    module = generate_windows_libc(builder.imports, attributes)
    return ObjectFile.from_elf(emit_object_code(module, builder.cpu))


def _collect_variant(variant: Variant, compiler: UnitCompiler, index: int) -> ObjectFile:
    """Return the program and the weights of `variant`, with symbols that contain `index`."""
    module_builder = variant.program.module_builder
    object_file = compiler.collect_object(("resize", "run", "worker"))
    object_file.check_imports((), ARCHITECTURES[variant.cpu.architecture].runtime_function_prefixes)
    object_file.add_definition("constants", module_builder.constants.take_array().data, ALIGNMENT)
    for symbol in object_file.symbols:
        if symbol.is_global and symbol.section:
            symbol.name = get_variant_symbol(index, symbol.name)
    return object_file
