"""Compressed frames to stored values, after checking that they are whole and the right size."""

import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from pydicom import uid

from ctmil.errors import InputError
from ctmil.scans.limits import EXPORT_AGAIN

_END_OF_IMAGE = b"\xff\xd9"
_JPEG_FRAME_MARKERS = (0xC0, 0xC1, 0xC2, 0xC3, 0xF7)

_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
_JPEG_LS = (uid.JPEGLSLossless, uid.JPEGLSNearLossless)
_JPEG_2000 = (uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL)
COMPRESSED = frozenset((*_JPEG, *_JPEG_LS, *_JPEG_2000, uid.HTJ2K, uid.RLELossless))


def decompress(
    path: Path, syntax: str, frame: bytes, shape: tuple[int, int], bytes_per_pixel: int
) -> NDArray[Any]:
    if syntax == uid.RLELossless:
        return _run_lengths(path, frame, shape, bytes_per_pixel)
    # The JPEG decoders fill in what is missing without a word.
    if not frame.rstrip(b"\x00\xff").endswith(_END_OF_IMAGE) and frame[-3:-1] != _END_OF_IMAGE:
        raise InputError(f"{path}: truncated: the compressed image has no end. {EXPORT_AGAIN}")
    decode: Callable[[bytes], NDArray[Any]]
    if syntax in _JPEG:
        claimed, decode = _jpeg_shape(frame), imagecodecs.jpeg8_decode
    elif syntax in _JPEG_LS:
        claimed, decode = _jpeg_shape(frame), imagecodecs.jpegls_decode
    else:
        claimed, decode = _jpeg2000_shape(frame), imagecodecs.jpeg2k_decode
    if claimed != (*shape, 1):
        raise InputError(
            f"{path}: the header says {shape[0]}×{shape[1]} grey pixels but the compressed image "
            f"claims {'×'.join(map(str, claimed))}. {EXPORT_AGAIN}"
        )
    values = decode(frame).reshape(shape)
    if syntax in (uid.JPEGLossless, uid.JPEGLosslessSV1) and _ran_out(frame, values):
        raise InputError(f"{path}: truncated: the compressed image ends early. {EXPORT_AGAIN}")
    return values


def _ran_out(frame: bytes, values: NDArray[Any]) -> bool:
    """Rows for which a lossless JPEG has no data come out as the middle of the value range."""
    middle = 1 << (frame[_jpeg_frame_header(frame) + 4] - 1)
    return bool((values[-1] == middle).all() and (values[0] != middle).any())


def _run_lengths(
    path: Path, frame: bytes, shape: tuple[int, int], bytes_per_pixel: int
) -> NDArray[Any]:
    count, *starts = struct.unpack_from("<16I", frame)
    size = shape[0] * shape[1]
    if count != bytes_per_pixel or starts[0] != 64:
        raise InputError(f"{path}: the run-length header is damaged. {EXPORT_AGAIN}")
    values = np.zeros(size, f"u{bytes_per_pixel}")
    for start, end in zip(starts[:count], [*starts[1:count], len(frame)], strict=True):
        plane = imagecodecs.packbits_decode(frame[start:end], out=size + 1)
        if len(plane) < size:
            raise InputError(f"{path}: truncated: the run-length data end early. {EXPORT_AGAIN}")
        values = values << 8 | np.frombuffer(plane, np.uint8, size)
    return values.reshape(shape)


def _jpeg_frame_header(frame: bytes) -> int:
    at = 2
    while frame[at + 1] not in _JPEG_FRAME_MARKERS:
        at += 1 if frame[at + 1] == 0xFF else 2 + int.from_bytes(frame[at + 2 : at + 4])
    return at


def _jpeg_shape(frame: bytes) -> tuple[int, ...]:
    return struct.unpack_from(">HHB", frame, _jpeg_frame_header(frame) + 5)


def _jpeg2000_shape(frame: bytes) -> tuple[int, ...]:
    at = frame.index(b"\xff\x4f\xff\x51")
    right, bottom, left, top, *_, components = struct.unpack_from(">8IH", frame, at + 8)
    return bottom - top, right - left, components
