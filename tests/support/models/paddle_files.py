"""Builders of small ProgramDesc models, and readers of the models that Paddle recorded."""

import functools
import struct
import tarfile
from collections import defaultdict
from pathlib import Path

import numpy as np

import lite
from lite_converter.frontends.paddle.proto import MESSAGES

SWEEP_DIRECTORY = Path(__file__).parents[2] / "converter" / "frontends" / "paddle" / "sweep"
DTYPE_CODES = {"int64": 3, "float32": 5, "int8": 21}
ATTRIBUTE_FIELDS = {bool: "b", int: "i", float: "f", str: "s"}


def make_op(kind, inputs, outputs="Out=y", **attributes):
    """Return an `Op` message. The slots in `inputs` and `outputs` are written as `X=a,b Y=c`."""
    message = MESSAGES["Op"](type=kind)
    for slots, text in ((message.inputs, inputs), (message.outputs, outputs)):
        for slot, _, names in (item.partition("=") for item in text.split()):
            slots.add(name=slot, variables=names.split(","))
    for name, value in attributes.items():
        is_list = isinstance(value, list)
        field = (
            {int: "ints", float: "floats"}[type(value[0])]
            if is_list
            else ATTRIBUTE_FIELDS[type(value)]
        )
        message.attrs.add(name=name, **{field: value})
    return message


def serialize_tensor(array):
    """Return `array` in the format of Paddle's weight files."""
    descriptor = MESSAGES["TensorDesc"](element=DTYPE_CODES[array.dtype.name], dims=array.shape)
    header = descriptor.SerializeToString()
    return struct.pack("<IQIi", 0, 0, 0, len(header)) + header + array.tobytes()


def save_model(
    directory, ops, tensors, weights=None, outputs=("y",), lod_level=0, combined="m.pdiparams"
):
    """Write a ProgramDesc of `ops` to `directory`, and return the path of the program file.

    `tensors` maps float32 variables to their shapes; the first is the input, with `lod_level`.
    `combined` names the file for `weights`, which are only declared if it is None.
    """
    program, weights, input_name = MESSAGES["ProgramDesc"](), weights or {}, next(iter(tensors))
    block = program.blocks.add()
    for name, shape in {**tensors, **{name: np.shape(x) for name, x in weights.items()}}.items():
        dense = {
            "tensor": {"element": 5, "dims": shape},
            "lod_level": lod_level * (name == input_name),
        }
        block.vars.add(name=name, persistable=name in weights, type={"kind": 7, "dense": dense})
    fetches = [make_op("fetch", f"X={name}", "Out=fetch", col=i) for i, name in enumerate(outputs)]
    block.ops.extend(
        [make_op("feed", "X=feed", f"Out={input_name}", col=0), *ops, *reversed(fetches)]
    )
    directory.mkdir(exist_ok=True)
    if combined:
        (directory / combined).write_bytes(
            b"".join(serialize_tensor(weights[n]) for n in sorted(weights))
        )
    path = directory / ("m.pdmodel" if combined == "m.pdiparams" else "__model__")
    path.write_bytes(program.SerializeToString())
    return path


@functools.cache
def read_sweep(format_name):
    """Return the files of each case in a recorded sweep, by case name and file name."""
    cases = defaultdict(dict)
    with tarfile.open(SWEEP_DIRECTORY / f"{format_name}.tar.xz") as archive:
        for entry in archive:
            case_name, file_name = entry.name.split("/")
            cases[case_name][file_name] = archive.extractfile(entry).read()
    return dict(cases)


def get_lod(arrays, name):
    """Return the LoD levels of the tensor `name` in the recorded `arrays`."""
    return [arrays[key].tolist() for key in arrays if key.startswith(f"{name}.")]


def run_recorded_inputs(predictor, arrays):
    """Run `predictor` on the inputs in the recorded `arrays`, and return its output tensors."""
    for spec in predictor.inputs:
        tensor = lite.TensorLite.from_array(arrays[spec.name])
        tensor.lod = get_lod(arrays, spec.name)
        predictor.input_tensor(spec.name).share_data_with(tensor)
    predictor.zero_copy_run()
    assert f"out{len(predictor.outputs)}" not in arrays
    return [predictor.output_tensor(index) for index in range(len(predictor.outputs))]
