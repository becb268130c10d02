"""Unpacks the records of a Kafka batch, up to a limit.

kafka-python's own functions unpack all that they are given, and a batch of a few kilobytes can hold gigabytes.
"""

import gzip
import sys
from collections.abc import Callable, Iterator
from io import BytesIO
from typing import Any

import lz4.frame
from cramjam import snappy

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_NONE, _GZIP, _SNAPPY, _LZ4, _ZSTD = range(5)
_STREAMS: dict[int, Callable[[BytesIO], Any]] = {_GZIP: gzip.open, _LZ4: lz4.frame.open, _ZSTD: zstd.open}
_READ_BYTES = 2**18
_XERIAL_MAGIC, _XERIAL_HEADER_BYTES = b"\x82SNAPPY\x00", 16


class TooLarge(Exception):
    """The batch holds more than the limit."""


def decompress(codec: int, data: bytes, limit: int) -> bytes:
    """Decompress a batch.

    Raises TooLarge as soon as there are more than `limit` bytes, and the codec's own error for malformed data.
    """
    if codec == _NONE:
        return data
    parts, size = [], 0
    for part in _snappy_blocks(data, limit) if codec == _SNAPPY else _stream_parts(codec, data):
        size += len(part)
        if size > limit:
            raise TooLarge
        parts.append(part)
    return b"".join(parts)


def _stream_parts(codec: int, data: bytes) -> Iterator[bytes]:
    with _STREAMS[codec](BytesIO(data)) as stream:
        while part := stream.read(_READ_BYTES):
            yield part


def _snappy_blocks(data: bytes, limit: int) -> Iterator[bytes]:
    """Yield the unpacked blocks, refusing any that is larger than `limit`.

    A block states its unpacked size, and that much memory is taken before any of it is read.
    """
    for block in _xerial_blocks(data) if data.startswith(_XERIAL_MAGIC) else [data]:
        if snappy.decompress_raw_len(block) > limit:
            raise TooLarge
        yield bytes(snappy.decompress_raw(block))


def _xerial_blocks(data: bytes) -> Iterator[bytes]:
    """Yield the blocks of the framed Snappy format.

    Java's client writes a header and then blocks, each after its length. librdkafka writes one bare block.
    """
    at = _XERIAL_HEADER_BYTES
    while at < len(data):
        start = at + 4
        at = start + int.from_bytes(data[at:start])
        yield data[start:at]
