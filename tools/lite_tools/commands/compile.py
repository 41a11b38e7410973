"""`lite compile`: generating machine code or a C library for named CPUs or boards."""

import argparse
import functools
import re
from contextlib import ExitStack
from pathlib import Path

from lite.errors import InputError, require_extra
from lite.format import read_model
from lite.format.container import read_source
from lite.ir.graph import Graph
from lite.runtime.loader import add_path_context
from lite.system.files import check_output_path, open_atomic_write, open_for_read
from lite_targets.cpu.board_protocol import compute_model_hash
from lite_targets.cpu.cross import LIBRARY_SUFFIXES, compile_to_chunks, find_library_cpus
from lite_tools.commands.imports import add_import_option
from lite_tools.commands.microcontroller_options import (
    add_microcontroller_options,
    compile_within_limits,
    describe_footprint,
)
from lite_tools.commands.options import add_precision_option
from lite_tools.fallbacks import report_numpy_nodes
from lite_tools.precision import format_precisions, list_layer_precisions
from lite_tools.terminal import format_byte_count, print_line

_FILE_START_BYTES = 1024
_LIBRARY_OPTIONS = (
    *("--name", "--no-threads", "--no-heap", "--test-server", "--float-abi", "--memory-limit"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a .lite file")
    parser.add_argument(
        "--for", dest="cpus", action="append", required=True, metavar="CPU_OR_BOARD[,...]",
        help="such as raspberry-pi-4, cortex-a53, x86-64-v3 or host; `lite targets` suggests one",
    )  # fmt: skip
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="FILE",
        help="NAME.litex for Python, or the C library NAME.o, NAME.a, NAME.so or NAME.dll, "
        "with NAME.h",
    )  # fmt: skip
    add_precision_option(parser)
    add_import_option(parser)
    group = parser.add_argument_group("C libraries")
    group.add_argument("--name", help="the prefix of the symbols; by default from the file's name")
    group.add_argument(
        "--no-threads", action="store_true", help="omit the thread pool, and so pthreads"
    )
    group.add_argument(
        "--no-heap", action="store_true", help="omit calloc and free; the caller gives an arena"
    )
    group.add_argument(
        "--test-server", action="store_true", help="add NAME_serve, which answers `lite board`"
    )
    add_microcontroller_options(parser)


def run(arguments: argparse.Namespace) -> None:
    """Compile the model that `arguments` name, and write the `.litex` file or the library."""
    check_output_path(arguments.output, [arguments.model])
    is_library = arguments.output.suffix.lower() in LIBRARY_SUFFIXES
    given_options = [x for x in _LIBRARY_OPTIONS if getattr(arguments, x[2:].replace("-", "_"))]
    if given_options and not is_library:
        raise InputError(
            f"options such as {given_options[0]} require an output that ends with one of "
            f"{', '.join(LIBRARY_SUFFIXES)}, got {arguments.output}"
        )
    names = [name.strip().lower() for group in arguments.cpus for name in group.split(",")]
    with add_path_context(arguments.model):
        graph = read_model(arguments.model)
    if is_library:
        _write_library(graph, names, arguments)
    else:
        with open_atomic_write(arguments.output) as stream:
            size = sum(map(stream.write, compile_to_chunks(graph, names, arguments.precision)))
        print_line(f"wrote {arguments.output}: {format_byte_count(size)}, for {', '.join(names)}")
        report_numpy_nodes(graph)
    if arguments.precision == "fp16":
        print_line(f"64-bit ARMv8.2 code only; {format_precisions(list_layer_precisions(graph))}")


def _write_library(graph: Graph, cpu_names: list[str], arguments: argparse.Namespace) -> None:
    with require_extra("jit", "compiling a model"):
        from lite_targets.cpu.compiler.library import compile_library
        from lite_targets.cpu.compiler.library.header import HEADER_START, make_library_name
        from lite_targets.cpu.compiler.output.import_library import DESCRIPTOR_PREFIX
    path, is_dll = arguments.output, arguments.output.suffix.lower() == ".dll"
    header_path, import_library_path = path.with_suffix(".h"), path.with_suffix(".lib")
    check_output_path(header_path, [arguments.model, path])
    _check_companion_path(header_path, "the header", re.escape(HEADER_START))
    if is_dll:
        if not path.name.isascii():  # Windows reads the name in each user's own code page.
            raise InputError(f"the file name of a DLL must be ASCII, got {path.name!r}")
        check_output_path(import_library_path, [arguments.model, path, header_path])
        pattern = f"(?s)!<arch>.*{DESCRIPTOR_PREFIX}{re.escape(path.stem)}\0"
        _check_companion_path(import_library_path, "the import library", pattern)
    cpus = find_library_cpus(cpu_names, not arguments.no_threads, arguments.precision)
    name = make_library_name(path.stem) if arguments.name is None else arguments.name
    model_hash = compute_model_hash(read_source(arguments.model)) if arguments.test_server else None
    compile_for = functools.partial(
        compile_library,
        graph,
        name=name,
        has_heap=not arguments.no_heap,
        is_dll=is_dll,
        served_model_hash=model_hash,
    )
    paths = [path, *[import_library_path] * is_dll, header_path]
    with ExitStack() as stack:
        # The library is replaced first, since Windows refuses that while a program has it loaded.
        streams = {x: stack.enter_context(open_atomic_write(x)) for x in reversed(paths)}
        library = compile_within_limits(compile_for, cpus, cpu_names, arguments)
        streams[header_path].write(library.header.encode())
        if is_dll:
            streams[import_library_path].writelines(library.serialize_import_library(path.name))
        size = sum(map(streams[path].write, library.serialize(path.name)))
    if library.is_bare_metal:
        print_line(f"wrote {path} and {header_path}, for {cpus[0].name}")
        print_line(f"{name}_get_model() needs {describe_footprint(library)}")
        return
    print_line(
        f"wrote {', '.join(map(str, paths[:-1]))} and {header_path}: {format_byte_count(size)}, "
        f"for {', '.join(cpu.name for cpu in cpus)} ({cpus[0].architecture}); "
        f"{name}_get_model() needs an arena of {format_byte_count(library.arena_bytes)}"
    )


def _check_companion_path(path: Path, description: str, pattern: str) -> None:
    """The user does not name `path`, so a file there must start with the regex `pattern`."""
    if path.is_file():
        with open_for_read(path) as stream:
            if (start := stream.read(_FILE_START_BYTES)) and not re.match(pattern.encode(), start):
                raise InputError(
                    f"{description} would replace {path}, which edgelite did not generate: "
                    "remove it, or choose another output name"
                )
