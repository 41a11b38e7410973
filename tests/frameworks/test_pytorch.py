"""Converting PyTorch modules and `.pt2` files, and reading such a file without running its code."""

import io
import json
import os
import pickle
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import lite
from lite_converter import convert
from lite_converter.frontends.pytorch import PytorchModel
from lite_tools.cli import main

GRAPH, WEIGHTS = "models/model.json", "data/weights/model_weights_config.json"
CONSTANTS = "data/constants/model_constants_config.json"


class Network(nn.Module):
    """Has parameters, buffers, a tensor constant, a dropout and a dictionary as its result."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.features = nn.Sequential(
            nn.Conv2d(3, 8, 3, stride=2), nn.BatchNorm2d(8), nn.SiLU(), nn.Dropout(0.5)
        )
        self.heads = nn.ModuleDict({"class-head": nn.Linear(8, 5)})
        self.offset = torch.arange(5.0)

    def forward(self, image, gain=2):
        features = self.features(image).flatten(2).clamp(-torch.inf, 6.0).mean(2)
        return {"logits": self.heads["class-head"](features) * gain + self.offset, "pool": features}


class DirectoryMaker:
    """Creates the directory `path` when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def check_outputs(path, module, image):
    actual = lite.load(path, target="numpy").run({"image": image.numpy()})
    for array, tensor in zip(actual, module.eval()(image).values(), strict=True):
        np.testing.assert_allclose(array, tensor.detach().numpy(), atol=1e-5)


@pytest.fixture(scope="module")
def members():
    """The members of a `.pt2` archive of `Network`, with a dynamic batch size and height."""
    shapes = {"image": {0: torch.export.Dim.DYNAMIC, 2: torch.export.Dim.DYNAMIC}, "gain": None}
    program = torch.export.export(
        Network().eval(), (torch.rand(2, 3, 16, 16),), {"gain": 2}, dynamic_shapes=shapes
    )
    torch.export.save(program, stream := io.BytesIO())
    with zipfile.ZipFile(stream) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def write_archive(directory, members):
    with zipfile.ZipFile(path := directory / "model.pt2", "w") as archive:
        for name, contents in members.items():
            archive.writestr(f"model/{name}", contents)
    return path


def test_convert_module_matches_pytorch_and_restores_training_mode(tmp_path):
    module, image = Network(), torch.rand(1, 3, 12, 12)
    module.features[1].eval()
    result = convert(module, tmp_path / "m.lite", example_inputs=image.numpy())
    assert result.check.agrees
    assert [x.name for x in (*result.graph.inputs, *result.graph.outputs)] == [
        "image", "logits", "pool",
    ]  # fmt: skip
    assert [layer.training for layer in module.features] == [True, False, True, True]
    check_outputs(tmp_path / "m.lite", module, image)


def test_convert_module_keeps_repeated_example_as_two_inputs(tmp_path):
    class Difference(nn.Module):
        def forward(self, first, second):
            return first - second

    example = torch.ones(3)
    convert(Difference(), tmp_path / "m.lite", example_inputs={"first": example, "second": example})
    inputs = {"first": np.full(3, 5, np.float32), "second": np.full(3, 2, np.float32)}
    assert lite.load(tmp_path / "m.lite", target="numpy").run(inputs)[0].tolist() == [3, 3, 3]


def test_convert_module_orders_keyword_inputs_as_parameters(tmp_path):
    class Masking(nn.Module):
        def forward(self, pixel_values, pixel_mask):
            return pixel_values - pixel_mask

    examples = {"pixel_mask": torch.ones(3), "pixel_values": torch.zeros(3)}
    graph = convert(Masking(), tmp_path / "m.lite", example_inputs=examples).graph
    assert [value.name for value in graph.inputs] == ["pixel_values", "pixel_mask"]


def test_convert_module_rejects_export_that_differs_from_eager_mode(tmp_path):
    class Inconsistent(nn.Module):
        def forward(self, x):
            return x + (1 if torch.compiler.is_exporting() else 2)

    with pytest.raises(lite.UnsupportedError, match="differs from PyTorch: 4 of 4 elements"):
        convert(Inconsistent(), tmp_path / "m.lite", example_inputs=torch.rand(4))
    assert not list(tmp_path.iterdir())


def test_convert_module_reports_invalid_arguments(tmp_path):
    with pytest.raises(lite.MissingArgumentError, match="requires example_inputs"):
        convert(nn.ReLU(), tmp_path / "m.lite")
    with pytest.raises(lite.InputError, match="got OrderedDict"):
        convert(Network().state_dict(), tmp_path / "m.lite")
    with pytest.raises(lite.UnsupportedError, match="PyTorch cannot export the model"):
        convert(nn.Linear(3, 2), tmp_path / "m.lite", example_inputs=torch.rand(1, 4))
    with pytest.raises(lite.InputError, match="axis 0 of 'input', which was exported as 1"):
        convert(nn.ReLU(), tmp_path / "m.lite", example_inputs=torch.rand(1), input_shape={"": "?"})


@pytest.mark.parametrize("layer", [nn.Dropout(0.5), nn.BatchNorm1d(3)])
def test_convert_rejects_program_exported_in_training_mode(tmp_path, layer):
    with pytest.raises(lite.UnsupportedError, match=r"call model\.eval\(\)"):
        convert(torch.export.export(layer, (torch.rand(2, 3),)), tmp_path / "m.lite")


def test_convert_command_reads_pt2_without_unpickling_or_running_its_code(
    tmp_path, members, capsys, monkeypatch
):
    marker = tmp_path / "marker"
    statement = f"__import__('os').mkdir({str(marker)!r})"
    (tmp_path / "marker_module.py").write_text(statement)
    monkeypatch.syspath_prepend(tmp_path)
    graph = json.loads(members[GRAPH])
    graph["guards_code"] = [statement]
    signature = graph["graph_module"]["module_call_graph"][0]["signature"]
    signature["forward_arg_names"] = [f"image={statement}", "gain"]
    pytree = json.loads(signature["in_spec"])
    pytree[1]["context"] = json.dumps({"__enum__": True, "fqn": "marker_module:A", "name": "a"})
    signature["in_spec"] = json.dumps(pytree)
    torch.save(DirectoryMaker(marker), stream := io.BytesIO())
    pickles = ("data/sample_inputs/model.pt", "data/weights/model.pt", "data/constants/model.pt")
    changes = {GRAPH: json.dumps(graph), **dict.fromkeys(pickles, stream.getvalue())}
    path = write_archive(tmp_path, members | changes)

    assert main(["convert", str(path), "-o", str(tmp_path / "m.lite")]) == 0
    assert "checked: the outputs match PyTorch's" in capsys.readouterr().out
    check_outputs(tmp_path / "m.lite", Network(), torch.rand(3, 3, 21, 16))
    assert not marker.exists()
    with pytest.raises(Exception):  # noqa: B017  # The control: PyTorch's loader runs the pickle.
        torch.export.load(path)
    assert marker.exists()


@pytest.mark.parametrize(
    ("index", "file_name", "use_pickle"),
    [
        (WEIGHTS, "weight_0", True),
        (CONSTANTS, "tensor_0", True),
        (CONSTANTS, "opaque_obj_0", False),
    ],
)
def test_pt2_loader_rejects_pickled_tensor(tmp_path, members, index, file_name, use_pickle):
    config = json.loads(members[index])
    next(iter(config["config"].values())).update(path_name=file_name, use_pickle=use_pickle)
    payload = pickle.dumps(DirectoryMaker(tmp_path / "marker"))
    changes = {index: json.dumps(config), f"{os.path.dirname(index)}/{file_name}": payload}  # noqa: PTH120
    with pytest.raises(lite.UnsupportedError, match="is stored as a pickle"):
        PytorchModel(write_archive(tmp_path, members | changes))
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    ("original", "replacement", "message"),
    [
        ('"expr_str": "', '"expr_str": "CODE or ', "not an arithmetic expression"),
        ("Symbol('s", 'Add(\\"CODE\\") + Symbol(\'s', "not an arithmetic expression"),
        ('"image"', '"image=CODE"', "invalid characters"),
        ("class-head", 'a\\", CODE, \\"', "invalid characters"),
        ("torch.ops.aten.silu.default", "torch.os.mkdir", "operator 'torch.os.mkdir'"),
        ("aten.silu.default", "aten.from_file.default", "operator 'torch.ops.aten.from_file"),
        ('"graph_module"', '"graph_module": ', "malformed or truncated"),
    ],
)
def test_pt2_loader_rejects_code_in_graph(tmp_path, members, original, replacement, message):
    statement = f"__import__('os').mkdir('{tmp_path / 'marker'}')"
    graph = members[GRAPH].decode().replace(original, replacement.replace("CODE", statement))
    with pytest.raises(lite.LiteError, match=message):
        PytorchModel(write_archive(tmp_path, members | {GRAPH: graph}))
    assert not (tmp_path / "marker").exists()


def test_pt2_loader_rejects_legacy_archive(tmp_path):
    legacy = {"version": "8.2", "serialized_state_dict.pt": pickle.dumps({})}
    with pytest.raises(lite.UnsupportedError, match=r"save the model with torch\.export\.save"):
        PytorchModel(write_archive(tmp_path, legacy))


@pytest.mark.parametrize("is_zip", [True, False])
def test_convert_explains_checkpoint_without_unpickling(tmp_path, is_zip):
    checkpoint = {"model": DirectoryMaker(tmp_path / "marker")}
    torch.save(checkpoint, tmp_path / "m.pth", _use_new_zipfile_serialization=is_zip)
    with pytest.raises(lite.UnsupportedError, match=r"torch\.export\.save"):
        convert(tmp_path / "m.pth", tmp_path / "m.lite")
    assert not (tmp_path / "marker").exists()


def test_manual_examples_run(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "guide" / "pytorch.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec("".join(re.findall(r"```py\n(.*?)```", page, re.DOTALL)), {})
    assert main(["convert", "model.pt2", "-o", "model.lite"]) == 0
    [output] = lite.load("model.lite", "numpy").run(np.zeros((3, 3, 224, 224), np.float32))
    assert output.shape == (3, 8, 222, 222)
