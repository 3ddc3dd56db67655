"""Vectors as indexes, traces and servers hold them: little-endian 32-bit floats."""

import struct
from collections.abc import Sequence


def vector_bytes(vector: Sequence[float]) -> bytes:
    return struct.pack(f"<{len(vector)}f", *vector)


def read_vector(data: bytes) -> list[float]:
    return list(struct.unpack(f"<{len(data) // 4}f", data))
