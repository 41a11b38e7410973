"""The module of a library's predictor functions: its symbols, its imports and its tables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lite.errors import LiteError, MissingArgumentError, StateError
from lite_targets.cpu.compiler.codegen import ir
from lite_targets.cpu.compiler.codegen.module_builder import ModuleBuilder
from lite_targets.cpu.compiler.codegen.values import Index, Pointer
from lite_targets.cpu.compiler.isa import select_isa
from lite_targets.cpu.compiler.library import interface
from lite_targets.cpu.compiler.library.function_emitter import FunctionEmitter, Operand, Record
from lite_targets.cpu.compiler.library.memory_plan import PREDICTOR, TENSOR_STATE, MemoryPlan
from lite_targets.cpu.compiler.library.model import LibraryModel
from lite_targets.cpu.compiler.library.structs import Struct
from lite_targets.cpu.compiler.library.tables import AXIS_INFO, TENSOR_INFO, ModelTables
from lite_targets.cpu.compiler.library.windows_libc import CALLING_CONVENTION
from lite_targets.cpu.cpus import Cpu

PREDICTOR_TYPE = "lite_predictor *"
TABLES_SYMBOL = "lite.tables"
_ADDRESS, _SIZE, _INT = "void *", "size_t", "int32_t"
# The result type and the parameter types of each C library function that may be called.
_IMPORT_SIGNATURES = {
    "memcpy": (_ADDRESS, _ADDRESS, _ADDRESS, _SIZE),
    "calloc": (_ADDRESS, _SIZE, _SIZE),
    "free": ("void", _ADDRESS),
    "getauxval": (_SIZE, _SIZE),
    "getpid": (_INT,),
    "sched_getaffinity": (_INT, _INT, _SIZE, _ADDRESS),
    "sem_init": (_INT, _ADDRESS, _INT, _INT),
    "sem_post": (_INT, _ADDRESS),
    "pthread_create": (_INT, _ADDRESS, _ADDRESS, _ADDRESS, _ADDRESS),
    "pthread_join": (_INT, _ADDRESS, _ADDRESS),
}


class Routine(NamedTuple):
    """An internal function, which is generated when it is first called."""

    emit_body: Callable[..., None]
    parameter_types: Sequence[str]
    result_type: str

    def __call__(self, emit: LibraryEmitter, *operands: Operand) -> Any:
        """Emit a call, and return its result. `operands` omit a leading predictor."""
        predictor = [emit.predictor.address] if _has_predictor(self.parameter_types) else []
        return emit.call(emit.library.get_routine(self), *predictor, *operands)

    def call_checked(self, emit: LibraryEmitter, *operands: Operand) -> None:
        """Emit a call, after which the caller returns the status if that is an error."""
        status = self(emit, *operands)
        emit.return_if(status > 0, status)


def _has_predictor(parameter_types: Sequence[str]) -> bool:
    return list(parameter_types[:1]) == [PREDICTOR_TYPE]


def routine(
    *parameter_types: str, result_type: str = "lite_status"
) -> Callable[[Callable[..., None]], Routine]:
    """Make a `Routine` of a function that takes an emitter and a value for each parameter."""
    return lambda emit_body: Routine(emit_body, parameter_types, result_type)


EXPORTED_BODIES: dict[str, Callable[..., None]] = {}


def exported(emit_body: Callable[..., None]) -> Callable[..., None]:
    """Register the body of the function of `interface.FUNCTIONS` that has the same name."""
    EXPORTED_BODIES[emit_body.__name__] = emit_body
    return emit_body


class LibraryBuilder:
    """Generates the functions of `model` with the instructions of `cpu`.

    Unless `has_heap`, they call no allocator and require a caller's arena. If `is_dll`, the
    exported functions have the calling convention of Windows.
    """

    def __init__(
        self, model: LibraryModel, plan: MemoryPlan, cpu: Cpu, has_heap: bool, is_dll: bool = False
    ) -> None:
        self._exported_convention = CALLING_CONVENTION if is_dll else ""
        self.model, self.plan, self.cpu, self.has_heap = model, plan, cpu, has_heap
        self.tables = ModelTables(model, plan)
        self.module_builder = ModuleBuilder(select_isa(cpu))
        self.imports: set[str] = set()
        self.machine_code: dict[str, bytes] = {}
        """The functions that LLVM cannot generate, by symbol."""
        self.exported_names = [f"{model.name}_{x}" for x in ("get_model", *interface.FUNCTIONS)]
        self._routines: dict[Routine, Any] = {}
        functions = [
            ir.Value(ir.POINTER, f'@"{model.name}_{name}"')
            for name in interface.DESCRIPTOR_FUNCTIONS
        ]
        self.descriptor = self._define_pointers("lite.model", functions)

    def generate_module(self) -> Any:
        """Return the LLVM module of all exported functions."""
        emit = LibraryEmitter(self, f"{self.model.name}_get_model", (), "const lite_model *")
        emit.emit_return(Pointer(emit, self.descriptor))
        emit.finish_function(exported=True).calling_convention = self._exported_convention
        for name, function in interface.FUNCTIONS.items():
            parameter_types = list(function.exported_parameters.values())
            symbol = f"{self.model.name}_{name}"
            emit = LibraryEmitter(self, symbol, parameter_types, function.result_type)
            if function.receiver == interface.PREDICTOR and function.result_type == "lite_status":
                check_predictor.call_checked(emit)
            EXPORTED_BODIES[name](emit, *emit.arguments)
            emit.finish_function(exported=True).calling_convention = self._exported_convention
        return self.module_builder.module

    def get_routine(self, item: Routine) -> Any:
        if item not in self._routines:
            name = f"lite.{item.emit_body.__name__.lstrip('_')}"
            emit = LibraryEmitter(self, name, item.parameter_types, item.result_type)
            item.emit_body(emit, *emit.arguments)
            self._routines[item] = emit.finish_function()
        return self._routines[item]

    def get_symbol(self, name: str, is_import: bool = False) -> Any:
        """Return the address of a symbol of another of the library's objects, or of an import."""
        module = self.module_builder.module
        if name not in module.globals:
            visibility = "" if is_import else "hidden"
            ir.Global(module, name, f'@"{name}" = external {visibility} global i8')
        return module.globals[name]

    def get_import_pointer(self, name: str) -> Any:
        """Return a constant that contains the address of the C library function `name`."""
        if name not in self.imports:
            self.imports.add(name)
            symbol = self.get_symbol(name, is_import=True)
            self._define_pointers(f"lite.import.{name}", [symbol])
        return self.module_builder.module.globals[f"lite.import.{name}"]

    def _define_pointers(self, name: str, symbols: Sequence[ir.Value]) -> ir.Global:
        return self.module_builder.module.add_constant(name, ir.make_array(symbols))


class Tensor(NamedTuple):
    """The records of one tensor of a predictor."""

    info: Record
    state: Record


class LibraryEmitter(FunctionEmitter):
    """Emits a function of `library`. A leading predictor is `predictor`, not in `arguments`."""

    predictor: Record

    def __init__(
        self, library: LibraryBuilder, name: str, parameter_types: Sequence[str], result_type: str
    ) -> None:
        super().__init__(library.module_builder, name, parameter_types, result_type)
        self.library, self.model, self.plan = library, library.model, library.plan
        self.tables = library.tables
        if _has_predictor(parameter_types):
            self.set_predictor(self.arguments.pop(0))

    def set_predictor(self, address: Pointer) -> None:
        self.predictor = Record(PREDICTOR, address)
        self.frame = address + self.plan.frame_offset

    def get_symbol(self, name: str) -> Pointer:
        return Pointer(self, self.library.get_symbol(name))

    def load_import(self, name: str) -> Pointer:
        """Return the address of the C library function `name`."""
        return Pointer(self, self.library.get_import_pointer(name)).load_pointer()

    def call_import(self, name: str, *operands: Operand) -> Any:
        """Call the C library function `name`, and return its result."""
        result_type, *parameter_types = _IMPORT_SIGNATURES[name]
        return self.call_indirect(self.load_import(name), result_type, parameter_types, *operands)

    def get_constant(self, offset: Index) -> Pointer:
        """Return the address at `offset` in the pool of tables."""
        return self.get_symbol(TABLES_SYMBOL) + offset

    def get_text(self, text: str) -> Pointer:
        return self.get_constant(self.tables.pool.add_text(text))

    def get_table(self, struct: Struct, offset: Index) -> Record:
        return Record(struct, self.get_constant(offset))

    def load_table_entry(self, offset: Index, index: Index) -> Any:
        """Return the element `index` of the int32 table at `offset`."""
        return self.load("int32_t", self.get_constant(offset).add_offset(index, 4))

    def get_tensor_info(self, index: Index) -> Record:
        return self.get_table(TENSOR_INFO, self.tables.tensors)[index]

    def get_axis_info(self, index: Index) -> Record:
        return self.get_table(AXIS_INFO, self.tables.axes)[index]

    def get_tensor(self, index: Index) -> Tensor:
        states = Record(TENSOR_STATE, self.predictor.address + self.plan.tensor_states_offset)
        return Tensor(self.get_tensor_info(index), states[index])

    def get_dim_address(self, axis_index: Index) -> Pointer:
        """Return the address of an int64 size. `axis_index` counts the axes of all tensors."""
        return (self.predictor.address + self.plan.dims_offset).add_offset(axis_index, 8)

    def get_slot_address(self, slot: Index) -> Pointer:
        return self.frame.add_offset(slot, self.index_dtype.itemsize)

    def load_slot(self, slot: Index) -> Any:
        return self.load("intptr_t", self.get_slot_address(slot))

    def store_slot(self, slot: Index, value: Operand) -> None:
        c_type = _ADDRESS if isinstance(value, Pointer) else "intptr_t"
        self.store(c_type, self.get_slot_address(slot), value)


def get_status(error_type: type[LiteError]) -> int:
    return interface.STATUS_CODES[error_type.__name__]


@routine(PREDICTOR_TYPE)
def check_predictor(emit: LibraryEmitter) -> None:
    """Return an error for NULL, a destroyed predictor in a caller's arena, or another model's."""
    emit.return_if(emit.is_null(emit.predictor.address), get_status(MissingArgumentError))
    descriptor = emit.to_integer(Pointer(emit, emit.library.descriptor))
    is_foreign = emit.to_integer(emit.predictor.model).compare("!=", descriptor)
    emit.return_if(is_foreign, get_status(StateError))
