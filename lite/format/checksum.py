"""The checksum of a `.litex` file's contents, which is ten times as fast as their CRC-32.

Each chunk is a matrix of 64-bit words, with a row for each page. The checksum is the CRC-32 of the
sums of its rows and of its columns. So it detects any three corrupt words of a chunk, and also
words or pages that are in the wrong order.
"""

import zlib

import numpy as np

from lite.dtypes import Array

CHUNK_BYTES = 1 << 18
_ROW_BYTES = 4096
_WORD = np.dtype("<u8")


def update_checksum(chunk: Array, checksum: int) -> int:
    """Return `checksum` continued over `chunk`. All chunks but the last have `CHUNK_BYTES`."""
    matrix_bytes = chunk.size - chunk.size % _ROW_BYTES
    words = chunk[:matrix_bytes].view(_WORD).reshape(-1, _ROW_BYTES // _WORD.itemsize)
    for part in (np.add.reduce(words, 0), np.add.reduce(words, 1), chunk[matrix_bytes:]):
        checksum = zlib.crc32(part.data, checksum)
    return checksum
