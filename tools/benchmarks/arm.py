"""Compare edgelite with LiteRT on ARM: `python -m benchmarks.arm [int8 | float]`.

On a desktop, this counts instructions in QEMU and estimates the cycles of the inner loops with
llvm-mca. On a board, it measures latency. For a board that cannot convert models, run it with
`--prepare DIRECTORY --for BOARD` on a desktop, then with `--files DIRECTORY` on the board.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.corpus import CORPUS_DIRECTORY, SUITES
from emulation import emulator
from lite_targets.cpu.cpus import CPUS
from lite_targets.cpu.cross import compile_for_cpus
from lite_targets.cpu.runtime import host
from lite_tools.terminal import print_table

_GUEST_ARGUMENTS = ["-m", "benchmarks.arm_guest"]
_LITERT_PACKAGES = {"aarch64": "ai-edge-litert", "armhf": "tflite-runtime"}
_GETPPID_SYSCALLS = {"aarch64": 173, "armhf": 64}


def prepare_models(suite: str, cpu_name: str, directory: Path) -> None:
    """Copy the TFLite models of `suite` to `directory`, and compile each for `cpu_name`."""
    from lite_converter import convert  # Not available on a board with Python 3.11.

    directory.mkdir(parents=True, exist_ok=True)
    for name in SUITES[suite]:
        if name.endswith(".tflite"):
            path = Path(shutil.copyfile(CORPUS_DIRECTORY / name, directory / Path(name).name))
            graph = convert(path, path.with_suffix(".lite")).graph
            path.with_suffix(".litex").write_bytes(compile_for_cpus(graph, [cpu_name]))


def _list_model_files(directory: Path) -> list[Path]:
    """Return each `.litex` file in `directory`, followed by its `.tflite` source."""
    return [
        path
        for compiled_path in sorted(directory.glob("*.litex"))
        for path in (compiled_path, compiled_path.with_suffix(".tflite"))
    ]


def _print_comparison(
    title: str, directory: Path, costs: Sequence[float], format_spec: str
) -> None:
    """Print a table of `costs`, which has one entry per model file in `directory`."""
    edgelite_costs, litert_costs = costs[::2], costs[1::2]
    rows = [(title, "edgelite", "LiteRT", "ratio")]
    for path, cost, baseline in zip(
        _list_model_files(directory)[::2], edgelite_costs, litert_costs, strict=True
    ):
        cells = format(cost, format_spec), format(baseline, format_spec)
        rows.append((path.stem, *cells, f"{baseline / cost:.2f}"))
    print_table(rows, (1, 2, 3))
    mean_ratio = statistics.geometric_mean(litert_costs) / statistics.geometric_mean(edgelite_costs)
    print(f"geometric mean: {mean_ratio:.2f}\n")


def measure_latency(directory: Path) -> None:
    """Time the prepared models in `directory` on this machine, and print the results."""
    command = [sys.executable, *_GUEST_ARGUMENTS, "time"]
    lines = subprocess.check_output([*command, *_list_model_files(directory)]).split()
    _print_comparison("milliseconds", directory, [float(line) * 1e3 for line in lines], ".3f")


def run_counting_guest(
    core: str, directory: Path, package: str, arguments: Sequence[str | Path]
) -> list[int]:
    """Run Python with `arguments` and `package` on emulated `core`; return the plugin's counts."""
    architecture = emulator.get_architecture(core)
    plugin_source, plugin = Path(__file__).with_name("count_instructions.c"), directory / "count.so"
    definition = f"-DGETPPID={_GETPPID_SYSCALLS[architecture]}"
    subprocess.run(["cc", "-shared", "-fPIC", definition, plugin_source, "-o", plugin], check=True)
    system_directory = emulator.install_system(core)
    package_directory = system_directory / package
    if not package_directory.exists():
        pip_options = ["--no-deps", f"--target={package_directory}", package]
        subprocess.run([system_directory / "pip-install", *pip_options], check=True)
    command, environment = emulator.get_python_command(core)
    environment |= {"QEMU_PLUGIN": str(plugin), "OPENBLAS_NUM_THREADS": "1"}
    environment["PYTHONPATH"] += f":{package_directory}"
    return [*map(int, subprocess.check_output([*command, *arguments], env=environment).split())]


def count_instructions(core: str, directory: Path) -> None:
    """Print the instructions per run of the prepared models in `directory` on emulated `core`."""
    package = _LITERT_PACKAGES[emulator.get_architecture(core)]
    arguments: list[str | Path] = [*_GUEST_ARGUMENTS, "count", *_list_model_files(directory)]
    counts = [
        count / 1e3 for count in run_counting_guest(core, directory, package, arguments)[1::2]
    ]
    _print_comparison(f"emulated {core}, 1000 instructions", directory, counts, ",.0f")


def estimate_loop_overhead() -> None:
    """Print the cycles of a 1x1 convolution's inner loop, and of its multiplications alone."""
    from benchmarks import loops  # Imports the converter.

    rows: list[tuple[object, ...]] = [
        ("llvm-mca, 1x1 convolution", "instructions", "cycles", "multiplies alone", "ratio")
    ]
    for cpu_name in ("cortex-a53", "cortex-a55", "cortex-a72", "cortex-a76"):
        cpu = CPUS[cpu_name]
        for dtype_name in ("int8", "float"):
            loop = loops.find_hottest_loop(loops.make_pointwise_layer(dtype_name == "int8"), cpu)
            cycles = loops.estimate_cycles(loop, cpu)
            min_cycles = loops.estimate_cycles(loops.find_multiplications(loop), cpu)
            cells = f"{cycles:.0f}", f"{min_cycles:.0f}", f"{cycles / min_cycles:.2f}"
            rows.append((f"{cpu.name} {dtype_name}", len(loop), *cells))
    print_table(rows, (1, 2, 3, 4))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", nargs="?", default="int8", choices=SUITES)
    parser.add_argument("--cores", default="cortex-a7,cortex-a53,cortex-a72,cortex-a76,max")
    parser.add_argument("--prepare", type=Path, metavar="DIRECTORY")
    parser.add_argument("--for", dest="cpu", default="host")
    parser.add_argument("--files", type=Path, metavar="DIRECTORY")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if options.prepare:
            prepare_models(options.suite, options.cpu, options.prepare)
        elif options.files:
            measure_latency(options.files)
        elif host.detect_machine().architecture != "x86_64":
            prepare_models(options.suite, options.cpu, Path(directory))
            measure_latency(Path(directory))
        else:
            print("These are estimates, not times.\n")
            for core in filter(None, options.cores.split(",")):
                prepare_models(options.suite, emulator.CORES[core], Path(directory))
                count_instructions(core, Path(directory))
            estimate_loop_overhead()


if __name__ == "__main__":
    main()
