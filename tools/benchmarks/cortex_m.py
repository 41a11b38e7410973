"""Compare edgelite with TFLite Micro on emulated Cortex-M cores: `python -m benchmarks.cortex_m`.

QEMU counts the instructions of one inference on each MLPerf Tiny int8 model; it models no cycles.
The baseline was recorded from TFLite Micro 90b983c2 with CMSIS-NN 99f736a6 under QEMU, with the
best build tried for each core. Its RAM is its arena on the Cortex-M4, without the stack.
"""

import argparse
import dataclasses
import tempfile
from pathlib import Path
from statistics import geometric_mean

import lite
import lite_converter
from benchmarks import loops
from benchmarks.corpus import CORPUS_DIRECTORY
from emulation.cortex_m import run_libraries
from lite.format import read_model
from lite.inputs.random_inputs import generate_sample_inputs
from lite.ir.spec import TensorSpec
from lite_targets.cpu.compiler.library import compile_library
from lite_targets.cpu.cpus import CPUS, Cpu
from lite_tools.terminal import print_table

MODELS = ("kws", "vww", "resnet8", "ad")
BASELINE_INSTRUCTIONS = {
    "cortex-m0plus": (29_005_119, 86_879_987, 97_576_202, 1_763_260),
    "cortex-m4": (7_419_718, 23_430_489, 28_619_142, 573_368),
    "cortex-m55": (1_724_751, 6_135_225, 4_513_323, 119_854),
}
BASELINE_RAM_BYTES = (22_820, 100_708, 54_996, 2_580)
BASELINE_FLASH_BYTES = (109_000, 388_000, 150_000, 306_000)
_CONVOLUTIONAL_MODEL_COUNT = 3


def measure_model(path: Path, cpu: Cpu) -> tuple[int, int, int]:
    """Return the instructions, the RAM bytes and the flash bytes of the model `path` on `cpu`."""
    graph = read_model(path)
    inputs = generate_sample_inputs([TensorSpec.from_value(value) for value in graph.inputs])
    library = compile_library(graph, [cpu], path.stem)
    ((inference,),) = run_libraries(cpu.name, [(library, [inputs])], path.parent)
    if inference.outputs != [x.tobytes() for x in lite.load(path, target="numpy").run(inputs)]:
        raise RuntimeError(f"the outputs of {path.stem} on {cpu.name} differ from NumPy's")
    return (
        inference.instruction_count,
        library.arena_bytes + inference.stack_bytes,
        library.flash_bytes,
    )


def print_comparison(paths: list[Path], cpu: Cpu) -> None:
    """Print the figures of `paths` on `cpu`, each with the baseline divided by it."""
    columns = zip(*(measure_model(path, cpu) for path in paths), strict=True)
    baselines = (BASELINE_INSTRUCTIONS[cpu.name], BASELINE_RAM_BYTES, BASELINE_FLASH_BYTES)
    rows = [[cpu.name, *MODELS, "geometric mean"]]
    for name, values, baseline in zip(
        ("instructions", "RAM", "flash"), columns, baselines, strict=True
    ):
        ratios = [reference / value for reference, value in zip(baseline, values, strict=True)]
        cells = [f"{value:,} ({ratio:.2f}x)" for value, ratio in zip(values, ratios, strict=True)]
        mean = geometric_mean(ratios[:_CONVOLUTIONAL_MODEL_COUNT] if name == "RAM" else ratios)
        rows.append([name, *cells, f"{mean:.2f}x" + " without ad" * (name == "RAM")])
    print_table(rows)


def print_loop_cycles() -> None:
    """Print llvm-mca's cycles for the inner loop of a 1x1 convolution, per multiply-accumulate."""
    rows = [("llvm-mca, per multiply-accumulate", "instructions", "cycles", "multiplies alone")]
    for name, macs_per_instruction in (("cortex-m4", 2), ("cortex-m55", 16)):
        loop = loops.find_hottest_loop(loops.make_pointwise_layer(True, depth=256), CPUS[name])
        multiplications = loops.find_multiplications(loop)
        mac_count = len(multiplications) * macs_per_instruction
        cycles, min_cycles = (
            loops.estimate_cycles(lines, CPUS[name]) / mac_count
            for lines in (loop, multiplications)
        )
        rows.append((name, f"{len(loop) / mac_count:.3f}", f"{cycles:.3f}", f"{min_cycles:.3f}"))
    print_table(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--for", dest="cpus", action="append", choices=BASELINE_INSTRUCTIONS)
    parser.add_argument("--memory-limit", type=int, metavar="BYTES", help="of the workspace")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{name}.lite") for name in MODELS]
        for path in paths:
            source = CORPUS_DIRECTORY / "tflite" / f"tiny_{path.stem}_int8.tflite"
            lite_converter.convert(source, path, check=False)
        for name in options.cpus or BASELINE_INSTRUCTIONS:
            print_comparison(
                paths, dataclasses.replace(CPUS[name], memory_limit=options.memory_limit)
            )
            print()
    print_loop_cycles()


if __name__ == "__main__":
    main()
