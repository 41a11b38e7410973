"""edgelite and llama.cpp behind one interface, for `benchmarks.language`."""

import ctypes
from pathlib import Path
from typing import Protocol

import llama_cpp
import numpy as np
from llama_cpp._logger import set_verbose

import lite

_CONTEXT_LENGTH = 2048


class Engine(Protocol):
    def run(self, token_ids: list[int]) -> None:
        """Append `token_ids` to the cache, and compute the logits after the last one."""

    def truncate_cache(self, length: int) -> None:
        """Keep only the first `length` tokens."""


class EdgeliteEngine:
    def __init__(self, path: Path, thread_count: int) -> None:
        self._predictor = lite.load_compiled(path, thread_count)

    def run(self, token_ids: list[int]) -> None:
        self._predictor.run(np.array([token_ids]))

    def truncate_cache(self, length: int) -> None:
        self._predictor.truncate_cache(length)


class LlamaEngine:
    """`Llama` only loads the model, since its `eval` takes time in Python for each token."""

    def __init__(self, path: Path, thread_count: int, has_flash_attention: bool) -> None:
        self._model = llama_cpp.Llama(
            str(path),
            n_ctx=_CONTEXT_LENGTH,
            n_batch=_CONTEXT_LENGTH,
            flash_attn=has_flash_attention,
            verbose=False,
        )
        self._context = self._model.ctx
        self.set_thread_count(thread_count)

    def set_thread_count(self, thread_count: int) -> None:
        llama_cpp.llama_set_n_threads(self._context, thread_count, thread_count)

    def run(self, token_ids: list[int]) -> None:
        tokens = (llama_cpp.llama_token * len(token_ids))(*token_ids)
        batch = llama_cpp.llama_batch_get_one(tokens, len(token_ids))
        if status := llama_cpp.llama_decode(self._context, batch):
            raise RuntimeError(f"llama_decode failed with status {status}")
        llama_cpp.llama_synchronize(self._context)

    def truncate_cache(self, length: int) -> None:
        memory = llama_cpp.llama_get_memory(self._context)
        llama_cpp.llama_memory_seq_rm(memory, 0, length, -1)
        assert llama_cpp.llama_memory_seq_pos_max(memory, 0) == length - 1


def quantize_gguf(source_path: Path, output_directory: Path, format_name: str) -> Path:
    """Return the path of `source_path` in `format_name`, such as Q4_0, writing it if necessary."""
    if not (path := output_directory / f"{format_name}.gguf").exists():
        set_verbose(False)
        options = llama_cpp.llama_model_quantize_default_params()
        options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{format_name}")
        if llama_cpp.llama_model_quantize(bytes(source_path), bytes(path), ctypes.byref(options)):
            raise RuntimeError(f"llama.cpp cannot quantize {source_path} to {format_name}")
    return path
