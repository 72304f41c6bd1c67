"""A pydicom plugin that decodes with imagecodecs, after checking that a frame is whole."""

import struct
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from pydicom import uid
from pydicom.pixels.decoders.base import DecodeRunner, get_decoder

_PLUGIN = "ctmil"

_END_OF_IMAGE = b"\xff\xd9"
_JPEG_FRAME_MARKERS = (0xC0, 0xC1, 0xC2, 0xC3, 0xF7)

_LOSSLESS_JPEG = (uid.JPEGLossless, uid.JPEGLosslessSV1)
_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, *_LOSSLESS_JPEG)
_JPEG_LS = (uid.JPEGLSLossless, uid.JPEGLSNearLossless)
_JPEG_2000 = (uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL)
_DECODED_HERE = (*_JPEG, *_JPEG_LS, *_JPEG_2000, uid.HTJ2K)

PLUGINS: dict[str, str] = {**dict.fromkeys(_DECODED_HERE, _PLUGIN), uid.RLELossless: "pydicom"}
"""The compressed transfer syntaxes that are read, each with the plugin that decodes it."""


class DamagedFrameError(Exception):
    """Says what is wrong with a compressed frame."""


def is_available(syntax: str) -> bool:
    """pydicom asks this of every plugin."""
    return syntax in _DECODED_HERE


def decode_frame(frame: bytes, runner: DecodeRunner) -> bytes:
    """pydicom keeps only the text of a plugin's error, so the error also goes into `failures`."""
    try:
        return _decode(frame, runner).astype(runner.pixel_dtype, copy=False).tobytes()
    except Exception as error:
        runner.get_option("failures", []).append(error)
        raise


def _decode(frame: bytes, runner: DecodeRunner) -> NDArray[Any]:
    syntax, shape = runner.transfer_syntax, (runner.rows, runner.columns)
    # The JPEG decoders fill in what is missing without a word.
    if not frame.rstrip(b"\x00\xff").endswith(_END_OF_IMAGE) and frame[-3:-1] != _END_OF_IMAGE:
        raise DamagedFrameError("truncated: the compressed image has no end")
    precision, *claimed = _jpeg_claims(frame) if syntax in _JPEG + _JPEG_LS else _j2k_claims(frame)
    if claimed != [*shape, 1]:
        raise DamagedFrameError(
            f"the header says {shape[0]}×{shape[1]} grey pixels but the compressed image claims "
            f"{'×'.join(map(str, claimed))}"
        )
    if precision > 8:
        # Where the stream and the header disagree, the sign is the top bit of the narrower.
        bits = min(precision, runner.bits_stored)
        for option in ("bits_stored", "j2k_precision", "jls_precision"):
            runner.set_option(option, bits)
    if syntax not in _JPEG:
        decode = imagecodecs.jpegls_decode if syntax in _JPEG_LS else imagecodecs.jpeg2k_decode
        return np.asarray(decode(frame)).reshape(shape)
    values = np.asarray(imagecodecs.jpeg8_decode(frame)).reshape(shape)
    # Rows for which a lossless JPEG has no data come out as the middle of the value range.
    middle = 1 << (precision - 1)
    if syntax in _LOSSLESS_JPEG and (values[-1] == middle).all() and (values[0] != middle).any():
        raise DamagedFrameError("truncated: the compressed image ends early")
    return values


def _jpeg_claims(frame: bytes) -> tuple[int, ...]:
    """Returns the precision, rows, columns and components that the stream states."""
    at = 2
    while frame[at + 1] not in _JPEG_FRAME_MARKERS:
        at += 1 if frame[at + 1] == 0xFF else 2 + int.from_bytes(frame[at + 2 : at + 4])
    return struct.unpack_from(">BHHB", frame, at + 4)


def _j2k_claims(frame: bytes) -> tuple[int, ...]:
    at = frame.index(b"\xff\x4f\xff\x51")
    right, bottom, left, top, *_, components, depth = struct.unpack_from(">8IHB", frame, at + 8)
    return (depth & 0x7F) + 1, bottom - top, right - left, components


for _syntax in _DECODED_HERE:
    get_decoder(_syntax).add_plugin(_PLUGIN, (__name__, decode_frame.__name__))
