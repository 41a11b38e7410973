"""Model importers. Each frontend lowers the operators of one format to the core operators."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from lite.errors import InputError, MalformedModelError, UnsupportedError, require_extra
from lite.ir.graph import Graph
from lite.system.files import PathLike, open_for_read
from lite.system.placeholders import check_not_placeholder
from lite_converter.building.resource_budget import limit_resources
from lite_converter.frontends.checkpoints import reject_checkpoint
from lite_converter.frontends.common.io_overrides import IoOverrides
from lite_converter.frontends.common.requested_shapes import check_requested_shapes

if TYPE_CHECKING:
    from lite_converter.frontends.pytorch import PytorchModel

_PADDLE_SUFFIXES = (".pdmodel", ".pdiparams", ".json")
_PADDLE_PATTERNS = ("*.pdmodel", "*.pdiparams", "__model__")
# A ProgramDesc starts with its first block and PIR with a brace; ONNX starts with its version.
_PADDLE_PREFIXES = (b"\n", b"{")


class _ModelLoader(Protocol):
    """A parsed model of one format, with the `files` that it consists of."""

    files: list[Path]

    def load_graph(self, overrides: IoOverrides, /) -> Graph: ...


def _detect_format(source: PathLike) -> str:
    """Return the name of a frontend, from the header of `source` or else its suffix."""
    path = Path(source)
    if path.is_dir():
        # A Paddle model from Hugging Face has a config.json too.
        is_paddle = any(any(path.glob(pattern)) for pattern in _PADDLE_PATTERNS)
        return "paddle" if is_paddle or not (path / "config.json").exists() else "pretrained"
    check_not_placeholder(path)
    with open_for_read(path) as stream:
        header = stream.read(12)
    if header[8:11] == b"LIT":
        raise MalformedModelError(
            "the file is already converted: expected an ONNX, TFLite or Paddle model"
        )
    if header[4:8] == b"TFL3":
        return "tflite"
    if header.startswith(b"GGUF"):
        return "pretrained"
    if header.startswith(b"lmgg"):
        raise UnsupportedError(
            "the ggml format of whisper.cpp is not supported: convert the model's Hugging Face "
            "directory, such as that of openai/whisper-tiny"
        )
    if path.suffix == ".safetensors":
        raise UnsupportedError(
            "a .safetensors file has only weights: convert the directory with its config.json"
        )
    reject_checkpoint(path, header)
    if path.suffix.lower() == ".pt2":
        return "pytorch"
    if path.suffix == ".pdparams":
        raise UnsupportedError(
            "a .pdparams file is a training checkpoint: export it with paddle.jit.save"
        )
    is_paddle = path.suffix in _PADDLE_SUFFIXES or header.startswith(_PADDLE_PREFIXES)
    return "paddle" if is_paddle and path.suffix != ".onnx" else "onnx"


class SourceModel:
    """A parsed model file or directory.

    `kind` is the format, `files` are all files of the model, and `size` is their total in bytes.
    """

    pytorch_model: PytorchModel | None = None
    """A PyTorch source, which the check runs after `take_graph`."""

    def __init__(self, source: PathLike | Any, example_inputs: Any = None) -> None:
        is_path = isinstance(source, str | os.PathLike)
        self.path = Path(source if is_path else type(source).__name__)
        self.kind = _detect_format(source) if is_path else "pytorch"
        if is_path and example_inputs is not None:
            raise InputError("example_inputs applies only to a torch.nn.Module, not to a file")
        self._model: _ModelLoader
        if self.kind == "pytorch":
            with require_extra("torch", "converting a PyTorch model"):
                from lite_converter.frontends.pytorch import PytorchModel
            model = PytorchModel(self.path if is_path else source, example_inputs)
            self._model = self.pytorch_model = model
            self.files, self.size = model.files, model.size
            return
        loader: Callable[[Path], _ModelLoader]
        with require_extra("convert", "converting a model"):
            if self.kind == "tflite":
                from lite_converter.frontends.tflite import TfliteModel as loader
            elif self.kind == "pretrained":
                from lite_converter.frontends.pretrained import CheckpointModel as loader
            elif self.kind == "paddle":
                from lite_converter.frontends.paddle import PaddleModel as loader
            else:
                from lite_converter.frontends.onnx import OnnxModel as loader
        try:
            self._model = loader(self.path)
        except MalformedModelError:
            # The program file of a Paddle directory may be a placeholder for a download.
            for file in sorted(self.path.glob("*")):
                check_not_placeholder(file)
            raise
        self.files = self._model.files
        for file in self.files:
            check_not_placeholder(file)
        self.size = sum(file.stat().st_size for file in self.files)

    def take_graph(self, overrides: IoOverrides) -> Graph:
        """Convert the model with `overrides`. Call it once: it releases the source's weights."""
        model = self._model
        del self._model

        def lower_model(requested: IoOverrides) -> Graph:
            with limit_resources(self.size), np.errstate(all="ignore"):
                return model.load_graph(requested)

        try:
            return lower_model(overrides)
        except MalformedModelError:
            if overrides.shapes:
                check_requested_shapes(lower_model, overrides)
            raise


def import_model(source: PathLike, overrides: IoOverrides) -> Graph:
    """Return the unoptimized graph of the model at `source`, with `overrides` applied."""
    return SourceModel(source).take_graph(overrides)
