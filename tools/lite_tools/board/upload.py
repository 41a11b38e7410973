"""Resumable, pipelined uploads to the agent's cache."""

import hashlib
from collections.abc import Callable
from typing import TypeAlias

from lite.dtypes import Array
from lite_tools.board.connection import Connection
from lite_tools.wire.errors import BoardError
from lite_tools.wire.messages import CHUNK_BYTES, DICTIONARY_BYTES, Message

ProgressCallback: TypeAlias = Callable[[int, int], None]
"""Called with the stored and the total byte count, before an upload and after each chunk."""

# Enough to keep the link's window full, even with chunks that compress well.
_MAX_CHUNKS_IN_FLIGHT = 16
_NEEDLE_BYTES = 256
_SEARCH_BYTES = 1 << 20


class Uploader:
    """Uploads files over `connection`, each compressed against the previous one.

    The variants of a model that `verify` creates share their weights, which are thus transferred
    once.
    """

    def __init__(self, connection: Connection, progress: ProgressCallback | None) -> None:
        self.connection = connection
        self._progress: ProgressCallback = progress or (lambda stored_bytes, size: None)
        self._previous_file: tuple[str, Array] | None = None

    def upload_file(self, blob: Array, is_compiled: bool) -> str:
        """Upload the part of `blob` that the board lacks, and return its SHA-256.

        If the hash of the stored file is wrong, the upload is repeated once.
        """
        digest = hashlib.sha256(blob.data).hexdigest()
        offer = {"do": "offer", "sha256": digest, "size": blob.size, "compiled": is_compiled}
        for _ in range(2):
            reply = self.connection.call_agent(
                Message({**offer, "base": self._previous_file and self._previous_file[0]})
            )
            if (stored_bytes := reply.get_field("held", int)) < blob.size:
                has_base = reply.get_field("has_base", bool)
                base = self._previous_file[1].tobytes() if self._previous_file and has_base else b""
                stored_bytes = self._send_chunks(stored_bytes, blob, _DeltaEncoder(base))
            if stored_bytes == blob.size:
                self._previous_file = digest, blob
                return digest
        raise BoardError(
            f"the board's copy of the model {digest[:12]} failed the SHA-256 check twice: "
            "check its storage"
        )

    def _send_chunks(self, stored_bytes: int, blob: Array, encoder: "_DeltaEncoder") -> int:
        """Send `blob` from the offset `stored_bytes`, and return the final stored byte count."""
        self._progress(stored_bytes, blob.size)
        offsets = range(stored_bytes, blob.size, CHUNK_BYTES)
        for index in range(len(offsets) + _MAX_CHUNKS_IN_FLIGHT):
            if index >= _MAX_CHUNKS_IN_FLIGHT:
                stored_bytes = self.connection.receive().get_field("held", int)
                self._progress(stored_bytes, blob.size)
            if index < len(offsets):
                chunk = blob[offsets[index] :][:CHUNK_BYTES].tobytes()
                self.connection.send(encoder.make_write_request(chunk, offsets[index]))
        return stored_bytes


class _DeltaEncoder:
    """Compresses chunks against `contents`, a base file that both sides have."""

    def __init__(self, contents: bytes) -> None:
        self._contents, self._shift = contents, 0

    def make_write_request(self, chunk: bytes, offset: int) -> Message:
        """Return the request that writes `chunk` at `offset`.

        A sample from the middle of the chunk is looked up in the base file, first at the shift of
        the previous match and then nearby. The region around a match is the compression dictionary.
        """
        middle = len(chunk) // 2
        needle, match_offset = chunk[middle:][:_NEEDLE_BYTES], max(offset + middle + self._shift, 0)
        if not self._contents.startswith(needle, match_offset):
            match_offset = self._contents.find(
                needle, max(match_offset - _SEARCH_BYTES, 0), match_offset + _SEARCH_BYTES
            )
            if match_offset < 0:
                return Message.from_bytes(chunk, do="write", offset=offset)
            self._shift = match_offset - offset - middle
        start = max(match_offset - DICTIONARY_BYTES // 2, 0)
        dictionary = self._contents[start : start + DICTIONARY_BYTES]
        return Message.from_bytes(chunk, dictionary, do="write", offset=offset, base_offset=start)
