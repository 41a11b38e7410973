"""Runs seeded single-operator models in Paddle, and records their files and results.

Run it with `paddlepaddle==2.6.2` for the format `paddle2`, and with 3.3.1 for `paddle3`, which is
also a ProgramDesc, and for `pir`. Set `FLAGS_enable_pir_api=0`, since each case starts as a
ProgramDesc. A case that Paddle itself rejects is drawn again.
"""

import argparse
import importlib
import io
import re
import signal
import tarfile
import tempfile
import zlib
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path

import numpy as np
import paddle
from paddle import static
from paddle.base import core, framework
from sampler import GENERATORS, Sampler, Tensor

for _module in ("arithmetic_cases", "layer_cases", "shape_cases", "detection_cases"):
    importlib.import_module(_module)

IS_PADDLE2 = paddle.__version__ < "3"
MAX_ATTEMPTS = 3
TIMEOUT_SECONDS = 5
# The operators whose attributes or results in a ProgramDesc changed with Paddle 3.
CHANGED_IN_PADDLE3 = (
    "arg_max|assign_value|fc|fill_constant|max_pool2d.*|strided_slice|.*_interp|.*_linear"
)
# Paddle has removed these operators, or has only GPU kernels for them. Each is run as its
# equivalent, and saved under its own name.
EQUIVALENTS = {
    "flatten": "flatten2",
    "squeeze": "squeeze2",
    "unsqueeze": "unsqueeze2",
    "sync_batch_norm": "batch_norm",
}


class Case:
    """One operator in a program, with its feeds and parameters."""

    def __init__(self):
        self.program, self.feeds, self.parameters = static.Program(), {}, {}

    def declare_input(self, tensor):
        name = f"in{len(self.feeds)}"
        self.feeds[name] = tensor
        shape = [-1 if i in tensor.dynamic_axes else n for i, n in enumerate(tensor.array.shape)]
        return static.data(name, shape, tensor.array.dtype, len(tensor.lod))

    def declare_operand(self, tensor):
        """Return a variable for `tensor`: an input, a parameter or the shape of an input."""
        array = tensor.array
        if tensor.source == "input":
            return self.declare_input(tensor)
        if tensor.source == "shape":
            source = Tensor(np.zeros(array, "float32"), dynamic_axes=tuple(range(array.size)))
            block = self.program.global_block()
            result = block.create_var(dtype="int32")
            inputs = {"Input": self.declare_input(source)}
            block.append_op(type="shape", inputs=inputs, outputs={"Out": result})
            return result
        name = f"w{len(self.parameters)}"
        self.parameters[name] = array
        return self.program.global_block().create_parameter(
            name=name, shape=array.shape, dtype=array.dtype
        )

    def append_operator(self, kind, arguments, fetched_slots):
        """Append operator `kind` with `arguments`, and return the outputs in `fetched_slots`."""
        block = self.program.global_block()
        proto = framework.OpProtoHolder.instance().get_op_proto(kind)
        counts, inputs, attributes = arguments.pop("output_counts", {}), {}, {}
        slots = {slot.name for slot in proto.inputs}
        for name, value in arguments.items():
            if name in slots:
                tensors = value if isinstance(value, list) else [value]
                inputs[name] = [self.declare_operand(tensor) for tensor in tensors]
            elif name not in {attribute.name for attribute in proto.attrs}:
                raise ValueError(f"this version of {kind} has no attribute {name}")
            else:
                attributes[name] = self.declare_operand(value) if type(value) is Tensor else value
        outputs = {
            slot.name: [block.create_var(dtype="float32") for _ in range(counts.get(slot.name, 1))]
            for slot in proto.outputs
            if not slot.dispensable or slot.name in fetched_slots
        }
        if kind == "batch_norm":
            outputs |= {f"{slot}Out": inputs[slot] for slot in ("Mean", "Variance")}
        if kind == "rnn":
            outputs["DropoutState"] = [block.create_var(dtype="uint8")]
        block.append_op(type=kind, inputs=inputs, outputs=outputs, attrs=attributes)
        return [variable for slot in fetched_slots for variable in outputs.get(slot, ())]

    def load_parameters(self):
        for name, array in self.parameters.items():
            static.global_scope().var(name).get_tensor().set(array, paddle.CPUPlace())

    def run_program(self, program, fetches):
        """Run `program`, and return the inputs, the `fetches` and their LoD levels by name."""
        feeds, device = {}, paddle.CPUPlace()
        self.load_parameters()
        for name, tensor in self.feeds.items():
            feeds[name] = paddle.base.Tensor()
            feeds[name].set(tensor.array, device)
            feeds[name].set_lod(tensor.lod)
        results = static.Executor(device).run(program, feeds, fetches, return_numpy=False)
        arrays = {name: tensor.array for name, tensor in self.feeds.items()}
        lods = {name: tensor.lod for name, tensor in self.feeds.items()}
        for index, result in enumerate(results):
            arrays[f"out{index}"], lods[f"out{index}"] = np.array(result), result.lod()
        levels = {f"{name}.{i}": level for name, lod in lods.items() for i, level in enumerate(lod)}
        return arrays | levels

    def serialize_parameters(self):
        """Return the contents of the `.pdiparams` file."""
        records = []
        for name in sorted(self.parameters):
            stream = io.BytesIO()
            paddle.save(
                static.global_scope().var(name).get_tensor(), stream, use_binary_format=True
            )
            records.append(stream.getvalue())
        return b"".join(records)


def build_program_desc(case, kind, arguments):
    """Add the operator `kind`, with feeds and fetches, to `case`. Return the fetched variables."""
    with static.program_guard(case.program, static.Program()):
        fetches = case.append_operator(
            EQUIVALENTS.get(kind, kind), arguments, GENERATORS[kind].outputs
        )
    static.io.prepend_feed_ops(case.program, list(case.feeds))
    static.io.append_fetch_ops(case.program, [variable.name for variable in fetches])
    return fetches


def record_program_desc(case, kind, arguments, directory):
    """Write `case` to `directory` as a ProgramDesc, and return its input and output arrays."""
    fetches = build_program_desc(case, kind, arguments)
    case.program.desc._set_version()
    case.program.desc.flush()
    message = paddle.base.proto.framework_pb2.ProgramDesc.FromString(
        case.program.desc.serialize_to_string()
    )
    for op in message.blocks[0].ops:
        op.type = kind if op.type == EQUIVALENTS.get(kind) else op.type
        for attribute in [x for x in op.attrs if x.name.startswith("op_")]:
            op.attrs.remove(attribute)  # These contain the Python stack, with local paths.
    (directory / "m.pdmodel").write_bytes(message.SerializeToString())
    return (
        run_pad2d(case, arguments) if kind == "pad2d" else case.run_program(case.program, fetches)
    )


def run_pad2d(case, arguments):
    """Run `case` as `pad3d`, since Paddle still writes `pad2d` but has no kernel for it."""
    depth_axis = arguments["data_format"].index("H")
    pads = (
        arguments["Paddings"].array.tolist() if "Paddings" in arguments else arguments["paddings"]
    )
    volume_arguments = {
        "X": Tensor(np.expand_dims(arguments["X"].array, depth_axis)),
        "paddings": [*pads[2:], *pads[:2], 0, 0],
        "mode": arguments["mode"].replace("edge", "replicate"),
        "value": arguments["pad_value"],
        "data_format": arguments["data_format"].replace("H", "DH"),
    }
    volume = Case()
    fetches = build_program_desc(volume, "pad3d", volume_arguments)
    result = volume.run_program(volume.program, fetches)["out0"].squeeze(depth_axis)
    case.load_parameters()
    return {name: tensor.array for name, tensor in case.feeds.items()} | {"out0": result}


def record_pir(case, kind, arguments, directory):
    """Write `case` to `directory` as PIR, and return its input and output arrays.

    Paddle translates the operator from a ProgramDesc, unless it exists only in PIR.
    """
    if not kind.startswith("pd_op."):
        variables = build_program_desc(case, kind, arguments)
        program = paddle.pir.translate_to_pir(case.program.desc)
    with paddle.pir_utils.IrGuard():
        if kind.startswith("pd_op."):
            program = static.Program()
            with static.program_guard(program):
                operands = [
                    case.declare_input(x) if type(x) is Tensor else x for x in arguments.values()
                ]
                result = getattr(paddle._C_ops, kind.removeprefix("pd_op."))(*operands)
                paddle._C_ops.fetch(result, "out", 0)
        for op in program.global_block().ops:
            op.callstack = []
        core.serialize_pir_program(program, str(directory / "m.json"))
        fetches = [x for x in program.global_block().ops if x.name() == "pd_op.fetch"]
        results = [op.operand_source(0) for op in fetches]
        for op in fetches:
            program.global_block().remove_op(op)
        arrays = case.run_program(program, results)
    if kind == "dequantize_linear":  # PIR's executor runs the kernel of `quantize_linear` for it.
        return case.run_program(case.program, variables)
    if kind == "sync_batch_norm":
        path = directory / "m.json"
        path.write_text(path.read_text().replace('"1.batch_norm', '"1.sync_batch_norm'))
    return arrays


def record_case(record_function, kind, sampler, directory):
    """Record a case of `kind` in `directory`. Return the error message if Paddle rejects it."""
    case, arguments = Case(), GENERATORS[kind].draw_arguments(sampler, kind)
    directory.mkdir(exist_ok=True)
    signal.setitimer(signal.ITIMER_PROF, TIMEOUT_SECONDS)
    with paddle.utils.unique_name.guard(), static.scope_guard(core.Scope()):
        try:
            arrays = record_function(case, kind, arguments, directory)
        except Exception as error:
            return " ".join(str(error).rpartition("Error: ")[2].split())
        if arrays["out0"].size == 0 and not re.search("slice|nms", kind):
            return "the output is empty"
        (directory / "m.pdiparams").write_bytes(case.serialize_parameters())
    np.savez(directory / "expected.npz", **arrays)
    return None


class Worker:
    """Records in a child process, since Paddle aborts or hangs on some invalid operands."""

    def __init__(self):
        self._pool = ProcessPoolExecutor(1)

    def close(self):
        self._pool.shutdown()

    def record_case(self, *arguments):
        try:
            return self._pool.submit(record_case, *arguments).result()
        except BrokenProcessPool:
            self._pool = ProcessPoolExecutor(1)
            return "Paddle crashed or timed out"


def record_operator(worker, record_function, kind, seed, scratch_directory):
    """Record the cases of `kind`, retrying rejected ones, and yield the directory of each."""
    for index in range(GENERATORS[kind].case_count):
        directory = scratch_directory / f"{kind}-{index}"
        for attempt in range(MAX_ATTEMPTS):
            sampler = Sampler([seed, zlib.crc32(kind.encode()), index, attempt], index, IS_PADDLE2)
            if (
                error_message := worker.record_case(record_function, kind, sampler, directory)
            ) is None:
                yield directory
                break
            print(f"{directory.name} is rejected: {error_message[:200]}")


def archive_case(archive, directory):
    """Add the files in `directory` to `archive` reproducibly, without timestamps or owners."""
    for path in sorted(directory.iterdir()):
        entry = tarfile.TarInfo(f"{directory.name}/{path.name}")
        entry.size = path.stat().st_size
        archive.addfile(entry, io.BytesIO(path.read_bytes()))


def is_in_format(kind, format_name):
    """Return whether the recording `format_name` includes the operator `kind`.

    `fc` would be translated to an operator of oneDNN's dialect, so `pd_op.fc` replaces it in PIR.
    PIR has only the last version of suppression.
    """
    if format_name == "paddle3":
        return bool(re.fullmatch(CHANGED_IN_PADDLE3, kind))
    if format_name == "pir":
        return kind not in ("fc", "multiclass_nms", "multiclass_nms2")
    return not kind.startswith("pd_op.")


def main():
    formats = ["paddle2", "paddle3", "pir"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("format", choices=formats)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--operators", nargs="+", default=list(GENERATORS))
    parser.add_argument("--output-directory", type=Path, default=Path(__file__).parent)
    options = parser.parse_args()
    paddle.enable_static()
    record_function = record_pir if options.format == "pir" else record_program_desc
    seed = options.seed * len(formats) + formats.index(options.format)
    path, worker = options.output_directory / f"{options.format}.tar.xz", Worker()
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        tarfile.open(path, "w:xz") as archive,
    ):
        for kind in options.operators:
            if is_in_format(kind, options.format):
                for directory in record_operator(
                    worker, record_function, kind, seed, Path(temporary_directory)
                ):
                    archive_case(archive, directory)
    worker.close()


if __name__ == "__main__":
    main()
