"""The exported functions for language models: the attention cache's length, and the vocabulary."""

import numpy as np

from lite.errors import MissingArgumentError, OutOfRangeError, UnsupportedError
from lite.ir.state import is_cache_length
from lite.tasks.tokenizer import Tokenizer
from lite_targets.cpu.compiler.codegen.values import Pointer, Reg
from lite_targets.cpu.compiler.library.builder import LibraryEmitter, exported, get_status
from lite_targets.cpu.compiler.library.function_emitter import Record
from lite_targets.cpu.compiler.library.interface import TOKEN
from lite_targets.cpu.compiler.library.messages import fail_if, require_pointers
from lite_targets.cpu.compiler.library.structs import Struct

_TOKEN_INFO = Struct(
    "An entry of the vocabulary.", text="int32_t", byte_count="int32_t", is_stop="int32_t"
)


def _find_cache_length(emit: LibraryEmitter) -> Pointer | None:
    """Return the address of the int64 length. If there is none, the function fails instead."""
    for value, offset in zip(emit.model.states, emit.plan.state_offsets, strict=True):
        if is_cache_length(value):
            return emit.predictor.address + offset
    fail_if(emit, emit.make_literal(1, bool), UnsupportedError, "the model has no attention cache")
    return None


@exported
def get_cache_length(emit: LibraryEmitter, length: Pointer) -> None:
    if address := _find_cache_length(emit):
        require_pointers(emit, length=length)
        emit.store("size_t", length, address.load(np.int64))


@exported
def truncate_cache(emit: LibraryEmitter, length: Reg) -> None:
    if address := _find_cache_length(emit):
        current_length = address.load(np.int64).astype(length.dtype)
        message = "length must be at most {}, but is {}"
        fail_if(emit, length > current_length, OutOfRangeError, message, current_length, length)
        emit.store("int64_t", address, length)


@exported
def get_token(emit: LibraryEmitter, token_id: Reg, address: Pointer) -> None:
    config, metadata = emit.model.text_config, emit.model.graph.metadata
    emit.return_if(emit.is_null(address), get_status(MissingArgumentError))
    if not config or "tokenizer" not in metadata:
        emit.emit_return(get_status(UnsupportedError))
        return
    tokenizer, pool = Tokenizer.from_metadata(metadata), emit.tables.pool
    texts = map(tokenizer.get_token_bytes, range(config.vocabulary_size))
    rows = [
        {"text": pool.add_bytes(x), "byte_count": len(x), "is_stop": index in config.stop_token_ids}
        for index, x in enumerate(texts)
    ]
    emit.return_if(token_id >= len(rows), get_status(OutOfRangeError))
    info = emit.get_table(_TOKEN_INFO, pool.add_rows(_TOKEN_INFO, rows))[token_id]
    token = Record(TOKEN, address)
    token.text, token.byte_count = emit.get_constant(info.text), info.byte_count
    token.is_stop = info.is_stop
