"""The script of the child process that runs LLVM. It imports nothing of edgelite's.

It reads pickled calls from stdin until EOF. To stdout it writes a line with a NUL byte and the
result's byte count, then the result. Any other line there is a diagnostic from stderr.
"""

import functools
import pickle
from typing import Any

from llvmlite import binding


def get_host_cpu_name() -> bytes:
    return binding.get_host_cpu_name().encode()


def emit_object(ir_text: str, triple: str, processor: str, features: str) -> bytes:
    machine, module = _parse_module(ir_text, triple, processor, features)
    return machine.emit_object(module)


def emit_assembly(ir_text: str, triple: str, processor: str, features: str) -> bytes:
    machine, module = _parse_module(ir_text, triple, processor, features)
    return machine.emit_assembly(module).encode()


@functools.lru_cache(maxsize=4)
def _create_machine(triple: str, processor: str, features: str) -> Any:
    # Without an operating system, tables of pointers can stay in flash.
    relocation_model = "static" if "-none-" in triple else "pic"
    return binding.Target.from_triple(triple).create_target_machine(
        processor, features, opt=2, reloc=relocation_model, codemodel="small"
    )


def _parse_module(ir_text: str, triple: str, processor: str, features: str) -> tuple[Any, Any]:
    """Return the target machine, and the verified module that `ir_text` defines."""
    machine = _create_machine(triple, processor, features)
    # A separate context is freed with the module.
    module = binding.parse_assembly(ir_text, binding.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    return machine, module


def serve_calls() -> None:
    """Initialize LLVM, and answer requests until stdin is closed."""
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    # These passes reorder a tile's instructions until its accumulators are spilled.
    for name in ("enable-misched", "enable-post-misched", "x86-machine-combiner"):
        binding.set_option("edgelite", f"-{name}=false")
    # This pass takes a twentieth of the time on AArch64, and kernels do not need it.
    binding.set_option("edgelite", "-disable-interleaved-load-combine")
    functions: dict[str, Any] = {
        function.__name__: function for function in (get_host_cpu_name, emit_object, emit_assembly)
    }
    with open(0, "rb") as requests, open(1, "wb") as responses:
        while requests.peek(1):
            name, arguments = pickle.load(requests)
            result = functions[name](*arguments)
            responses.write(b"\n\0%d\n%b" % (len(result), result))
            responses.flush()


if __name__ == "__main__":
    serve_calls()
