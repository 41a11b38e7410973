"""Reading a Hugging Face model directory: JSON files, and weights as safetensors."""

from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  Registers bfloat16 with NumPy, for `safetensors`.
from safetensors import SafetensorError, safe_open

from lite.dtypes import FLOAT32, Array
from lite.errors import MalformedModelError, UnsupportedError
from lite.system.files import open_for_read
from lite.system.placeholders import check_not_placeholder
from lite_converter.frontends.common.error_context import translate_decode_errors
from lite_converter.frontends.common.paths import resolve_sibling_path
from lite_converter.frontends.pretrained.checkpoint import Checkpoint, build_text_metadata
from lite_converter.frontends.pretrained.config import Config

_WEIGHTS_FILE, _INDEX_FILE = "model.safetensors", "model.safetensors.index.json"
_FLOAT_TYPES = ("F32", "F16", "BF16")
_SAMPLING_TYPES = {
    "temperature": float,
    "top_k": int,
    "top_p": float,
    "min_p": float,
    "repetition_penalty": float,
}


class HuggingFaceCheckpoint(Checkpoint):
    """The model in `directory`, as `save_pretrained` or a download leaves it."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        config = self.read_config("config.json")
        config.get_choice("quantization_config", None)
        weight_paths = self._list_weight_files()
        self._tensor_paths: dict[str, Path] = {}
        shapes = {}
        for path in weight_paths:
            check_not_placeholder(path)
            with open_for_read(path), self._open_weights(path) as weights:
                for name in weights.offset_keys():
                    self._tensor_paths[name] = path
                    shapes[name] = tuple(weights.get_slice(name).get_shape())
        text_paths = [path for path in directory.iterdir() if path.suffix in (".json", ".jinja")]
        super().__init__([*weight_paths, *filter(Path.is_file, text_paths)], config, shapes)

    def _resolve_path(self, file_name: str) -> Path:
        return resolve_sibling_path(self._directory / "config.json", file_name)

    def _list_weight_files(self) -> list[Path]:
        if (path := self._resolve_path(_WEIGHTS_FILE)).exists():
            return [path]
        shards = self.read_config(_INDEX_FILE).get_section("weight_map")
        if not shards.values:
            raise UnsupportedError(
                f"the directory has neither {_WEIGHTS_FILE} nor {_INDEX_FILE}: "
                "the weights must be saved as safetensors"
            )
        file_names = {shards.get_value(name, str) for name in shards.values}
        return [self._resolve_path(name) for name in sorted(file_names)]

    @staticmethod
    def _open_weights(path: Path) -> Any:
        with translate_decode_errors(path.name, SafetensorError):
            return safe_open(path, "numpy")

    def _read_rows(self, stored_name: str, rows: slice) -> Array:
        # A mapping that stayed open would keep every page that was read in the resident set.
        with self._open_weights(self._tensor_paths[stored_name]) as weights:
            tensor = weights.get_slice(stored_name)
            if tensor.get_dtype() not in _FLOAT_TYPES:
                raise UnsupportedError(
                    f"the tensor {stored_name!r} must be one of {', '.join(_FLOAT_TYPES)}, "
                    f"got {tensor.get_dtype()}"
                )
            return tensor[rows].astype(FLOAT32, copy=False)

    def _read_text(self, file_name: str) -> str:
        """Return the contents of `file_name`, or "" if there is no such file."""
        if not (path := self._resolve_path(file_name)).exists():
            return ""
        check_not_placeholder(path)
        with open_for_read(path) as stream, translate_decode_errors(file_name):
            return stream.read().decode("utf-8-sig").replace("\r\n", "\n")

    def read_config(self, file_name: str) -> Config:
        return Config.from_json(file_name, self._read_text(file_name) or "{}")

    def read_text_metadata(self) -> dict[str, str]:
        if not (tokenizer_json := self._read_text("tokenizer.json")):
            return {}
        settings = self.read_config("tokenizer_config.json").with_defaults(
            **self.read_config("special_tokens_map.json").values
        )
        generation = self.read_config("generation_config.json")
        if is_sampled := generation.get_value("do_sample", bool, False):
            generation = generation.with_defaults(temperature=1.0, top_k=50)
        sampling: dict[str, float] = {
            key: generation.get_value(key, value_type)
            for key, value_type in _SAMPLING_TYPES.items()
            if key in generation and (is_sampled or key == "repetition_penalty")
        }
        return build_text_metadata(
            tokenizer_json,
            self._read_text("chat_template.jinja") or _get_chat_template(settings),
            _get_special_tokens(settings),
            [
                x
                for config in (self.config, generation)
                for x in config.get_list("eos_token_id", int)
            ],
            sampling,
        )


def _get_chat_template(settings: Config) -> str:
    """Return the template in `settings`, or the default one if it has several."""
    if not isinstance(settings.values.get("chat_template"), list):
        return settings.get_value("chat_template", str, "")
    for entry in settings.get_list("chat_template", dict):
        if entry.get("name") == "default":
            return Config(settings.name, entry).get_value("template", str)
    raise MalformedModelError(f"{settings.name}: no entry of chat_template is named 'default'")


def _get_special_tokens(settings: Config) -> dict[str, str]:
    """Return the text of each named token, which is a string or an object with a `content`."""
    return {
        key: value
        if isinstance(value, str)
        else settings.get_section(key).get_value("content", str)
        for key, value in settings.values.items()
        if key.endswith("_token") and isinstance(value, str | dict)
    }
