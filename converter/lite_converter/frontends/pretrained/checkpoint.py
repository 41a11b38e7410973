"""`Checkpoint`: what an architecture reads, whichever file format it comes from."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from lite.dtypes import Array
from lite.errors import MalformedModelError, UnsupportedError
from lite.tasks.tokenizer import Tokenizer
from lite_converter.frontends.common.deferred_weights import Matrix
from lite_converter.frontends.pretrained.config import Config

_MAX_LISTED_TENSORS = 3


class Checkpoint(ABC):
    """Settings and tensors under the names that `transformers` gives them.

    `shapes` has the shape of each tensor by its name in the file.
    """

    is_gguf = False

    def __init__(
        self, files: list[Path], config: Config, shapes: Mapping[str, tuple[int, ...]]
    ) -> None:
        self.files, self.config, self._shapes = files, config, shapes
        self._unused_names = set(shapes)
        self._matrices: dict[str, Matrix] = {}

    @abstractmethod
    def read_text_metadata(self) -> dict[str, str]:
        """Return the graph metadata on the tokenizer, the chat template and sampling."""

    @abstractmethod
    def read_config(self, file_name: str) -> Config:
        """Return the settings in a further JSON file, which are empty if there is none."""

    @abstractmethod
    def _read_rows(self, stored_name: str, rows: slice) -> Array:
        """Return `rows` of a tensor's first axis as float32."""

    def _get_stored_name(self, name: str) -> str:
        return name

    def _create_matrix(self, stored_name: str, shape: tuple[int, int]) -> Matrix:
        return Matrix(stored_name, shape, lambda rows: self._read_finite_rows(stored_name, rows))

    def has_tensor(self, name: str) -> bool:
        return self._get_stored_name(name) in self._shapes

    def read_tensor(self, name: str, *shape: int) -> Array:
        """Return the tensor `name`, which must have `shape`, as float32."""
        return self._read_finite_rows(self._find_tensor(name, shape), slice(0, shape[0]))

    def get_matrix(self, name: str, row_count: int, depth: int) -> Matrix:
        """Return the tensor `name` without reading it. Repeated calls return the same object."""
        shape = (row_count, depth)
        stored_name = self._find_tensor(name, shape)
        return self._matrices.setdefault(stored_name, self._create_matrix(stored_name, shape))

    def ignore_tensors(self, *fragments: str) -> None:
        """Allow the tensors whose names contain one of `fragments` to stay unused."""
        self._unused_names = {
            name for name in self._unused_names if not any(x in name for x in fragments)
        }

    def reject_unused_tensors(self) -> None:
        """Raise `UnsupportedError` if the file has weights that the architecture did not use."""
        if names := sorted(self._unused_names):
            raise UnsupportedError(
                f"the checkpoint has {len(names)} tensors that its architecture does not use, "
                f"such as {names[:_MAX_LISTED_TENSORS]}"
            )

    def _find_tensor(self, name: str, shape: tuple[int, ...]) -> str:
        stored_name = self._get_stored_name(name)
        if stored_name not in self._shapes:
            raise MalformedModelError(f"the checkpoint has no tensor {stored_name!r}")
        if self._shapes[stored_name] != shape:
            raise MalformedModelError(
                f"the tensor {stored_name!r} must have shape {list(shape)} according to "
                f"{self.config.name}, got {list(self._shapes[stored_name])}"
            )
        self._unused_names.discard(stored_name)
        return stored_name

    def _read_finite_rows(self, stored_name: str, rows: slice) -> Array:
        values = self._read_rows(stored_name, rows)
        check_finite(stored_name, values)
        return values


def check_finite(tensor_name: str, values: Array) -> None:
    if not np.isfinite(values).all():
        raise MalformedModelError(f"the tensor {tensor_name!r} contains NaN or an infinity")


def build_text_metadata(
    tokenizer_json: str,
    chat_template: str,
    special_tokens: Mapping[str, str],
    stop_token_ids: Iterable[int],
    sampling: Mapping[str, float],
) -> dict[str, str]:
    """Return graph metadata for the arguments. The end-of-sequence token also stops generation."""
    end_token_id = Tokenizer(tokenizer_json).get_token_id(special_tokens.get("eos_token", ""))
    metadata = {
        "tokenizer": json.dumps(
            json.loads(tokenizer_json), ensure_ascii=False, separators=(",", ":")
        ),
        "special_tokens": json.dumps(special_tokens),
        "stop_token_ids": json.dumps(sorted({*stop_token_ids, end_token_id} - {None})),
        "sampling": json.dumps(sampling),
    }
    return metadata | ({"chat_template": chat_template} if chat_template else {})
