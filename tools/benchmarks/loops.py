"""Finding the loops in generated Arm code, and estimating their cycles with llvm-mca."""

import re
import shutil
import subprocess

import numpy as np

from lite.dtypes import FLOAT32, INT8
from lite.ir.graph import Graph
from lite.ir.quantization import Quantization
from lite.ir.value import Value
from lite.ops.linear import Conv
from lite_converter.building.builder import Builder
from lite_converter.passes import optimize_graph
from lite_targets.cpu.architectures import ARCHITECTURES
from lite_targets.cpu.compiler.generate import generate_module
from lite_targets.cpu.compiler.output.llvm import emit_assembly
from lite_targets.cpu.cpus import Cpu

_MULTIPLY_PATTERN = re.compile(r"\s*(smull2?|smlal2?|sdot|smmla|fmla)\s+v|\s*(smlad|vmlava\.s8)\s")
_LOOP_PATTERN = re.compile(
    r"^(\.LBB\w+):.*\n((?:\t.*\n)*?\t(?:b\.\w+|bne\.?w?|[ct]bn?z)\s.*?\1)$", re.MULTILINE
)
# For cores without a scheduling model in llvm-mca, the most similar core that has one.
MCA_MODELS = {"cortex-a72": "cortex-a57", "cortex-a76": "neoverse-n1"}


def make_pointwise_layer(
    is_integer: bool, size: int = 28, depth: int = 192, channels: int = 64
) -> Graph:
    """Return a 1x1 convolution, typical of MobileNet, from `depth` to `channels` channels."""
    quantization, builder = Quantization.from_scale(0.05), Builder()
    shape = (1, size, size, depth)
    x = Value("x", INT8, shape, quantization) if is_integer else Value("x", FLOAT32, shape)
    weights = np.random.default_rng(0).integers(-127, 128, (channels, 1, 1, depth), INT8)
    y = builder.add_op(
        Conv(),
        x,
        Value.from_array("w", weights, quantization),
        builder.add_constant(np.zeros(channels), FLOAT32),
    )
    return optimize_graph(
        builder.build_graph([x], [("y", builder.requantize(y, x.dtype, x.quantization))])
    )


def find_hottest_loop(graph: Graph, cpu: Cpu) -> list[str]:
    """Compile `graph` for `cpu`, and return the innermost loop with the most multiplications."""
    assembly = emit_assembly(generate_module(graph, cpu).module_builder.module, cpu)
    loops = [
        [line for line in match[2].splitlines() if not line.lstrip().startswith(("//", "@"))]
        for match in _LOOP_PATTERN.finditer(assembly)
    ]
    return max(loops, key=lambda loop: len(find_multiplications(loop)))


def find_multiplications(loop: list[str]) -> list[str]:
    """Return the SIMD multiply instructions of `loop`."""
    return [line for line in loop if _MULTIPLY_PATTERN.match(line)]


def estimate_cycles(loop: list[str], cpu: Cpu) -> float:
    """Return llvm-mca's estimate of the cycles per iteration of `loop` on `cpu`."""
    iteration_count, scheduling_model = 200, MCA_MODELS.get(cpu.name, cpu.name)
    program = shutil.which("llvm-mca-19") or "llvm-mca"
    command = [
        program,
        f"-mtriple={ARCHITECTURES[cpu.architecture].get_llvm_target(cpu).triple}",
        f"-mcpu={scheduling_model}",
        f"-iterations={iteration_count}",
    ]
    report = subprocess.run(
        command, input="\n".join(loop), capture_output=True, text=True, check=True
    )
    return int(re.findall(r"Total Cycles: +(\d+)", report.stdout)[0]) / iteration_count
