"""The pixel data of DICOM frames, as stored values and as Hounsfield units."""

from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import config, uid
from pydicom.encaps import generate_frames, itemize_fragment
from pydicom.pixels.decoders.base import get_decoder

from ctmil.errors import InputError
from ctmil.scans.dicom.codecs import PLUGINS, DamagedFrameError
from ctmil.scans.dicom.elements import UNDEFINED_LENGTH, mapped
from ctmil.scans.dicom.header import Frame, Header
from ctmil.scans.limits import (
    EXPORT_AGAIN,
    MAX_DEFLATE_RATIO,
    MAX_HU,
    MAX_PADDING_BYTES,
    inflate,
    is_padding,
    refusing,
)
from ctmil.scans.scan import AIR_HU, as_hounsfield

_PLAIN = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian)
_DEFLATED = uid.DeflatedExplicitVRLittleEndian
_DAMAGED = "the pixel data are truncated or damaged"
_INT16 = np.iinfo(np.int16)


@dataclass(frozen=True)
class Encoding:
    bytes_per_pixel: int
    bits: int
    signed: bool


def encoding_of(header: Header) -> Encoding:
    """Also refuses what can be refused before any pixel is read."""
    path, parsed, elements = header.path, header.parsed, header.elements
    if parsed.syntax not in (*_PLAIN, _DEFLATED) and parsed.syntax not in PLUGINS:
        syntax = uid.UID(parsed.syntax, validation_mode=config.IGNORE)
        name = syntax.name if syntax.type == "Transfer Syntax" else "unknown"
        raise InputError(
            f"{path}: its transfer syntax ({name}) is retired or not used for CT. "
            "Export it uncompressed, or convert it with dcmdjpeg or gdcmconv --raw."
        )
    allocated, bits = elements.unsigned("BitsAllocated") or 0, elements.unsigned("BitsStored") or 0
    sign = elements.unsigned("PixelRepresentation")
    if (
        allocated not in (8, 16, 32)
        or not 8 <= bits <= allocated
        or elements.unsigned("HighBit") not in (None, bits - 1)
        or elements.unsigned("SamplesPerPixel") not in (None, 1)
        or sign not in (0, 1)
    ):
        raise InputError(f"{path}: the header's description of the pixels is wrong. {EXPORT_AGAIN}")
    if (parsed.pixel_length == UNDEFINED_LENGTH) != (parsed.syntax in PLUGINS):
        raise InputError(f"{path}: the pixels are not in the stated syntax. {EXPORT_AGAIN}")
    if parsed.syntax not in PLUGINS:
        rows, columns = header.shape
        needed = header.frame_count * rows * columns * allocated // 8
        with refusing(path, _DAMAGED):
            room = path.stat().st_size * (MAX_DEFLATE_RATIO if parsed.syntax == _DEFLATED else 1)
        present = max(min(parsed.pixel_length, room - (parsed.pixel_offset or 0)), 0)
        if not needed <= present <= needed + MAX_PADDING_BYTES:
            raise InputError(
                f"{path}: truncated or damaged: {present:,} bytes of pixels where the header "
                f"needs {needed:,}. {EXPORT_AGAIN}"
            )
    return Encoding(allocated // 8, bits, signed=sign == 1)


class PixelReader:
    """Decodes any of the given frames, from any thread."""

    def __init__(self, frames: Sequence[Frame]) -> None:
        headers = dict.fromkeys(frame.header for frame in frames)
        self.encodings = {header: encoding_of(header) for header in headers}
        # Frames of these files cannot be reached without passing all those before them.
        self._unpacked = {
            header: self._unpack(header)
            for header in headers
            if header.frame_count > 1 and header.parsed.syntax not in _PLAIN
        }

    def stored(self, frame: Frame, *, signed: bool = False) -> NDArray[Any]:
        """Returns the stored values. `signed` overrides a header that calls them unsigned."""
        header, failures = frame.header, list[Exception]()
        encoding, syntax = self.encodings[header], header.parsed.syntax
        options: dict[str, Any] = {
            "rows": header.shape[0],
            "columns": header.shape[1],
            "number_of_frames": 1,
            "samples_per_pixel": 1,
            "photometric_interpretation": "MONOCHROME2",
            "pixel_keyword": "PixelData",
            "bits_allocated": 8 * encoding.bytes_per_pixel,
            "bits_stored": encoding.bits,
            "pixel_representation": int(signed or encoding.signed),
            "decoding_plugin": PLUGINS.get(syntax, ""),
            "failures": failures,
        }
        with refusing(header.path, _DAMAGED):
            if syntax in _PLAIN:
                data = self._read_plain(frame)
            else:
                data = (self._unpacked.get(header) or self._unpack(header))[frame.index]
            try:
                values, _ = get_decoder(syntax).as_array(
                    data, index=0, validate=False, raw=True, **options
                )
            except RuntimeError as error:
                cause = failures[0] if failures else error
                if isinstance(cause, DamagedFrameError):
                    raise InputError(f"{header.path}: {cause}. {EXPORT_AGAIN}") from None
                raise cause from None
        return values.astype(values.dtype.newbyteorder("="), copy=False)

    def _frame_bytes(self, header: Header) -> int:
        return header.shape[0] * header.shape[1] * self.encodings[header].bytes_per_pixel

    def _check_excess(self, header: Header, excess: bytes) -> None:
        if not is_padding(excess, self._frame_bytes(header) // max(header.shape)):
            raise InputError(
                f"{header.path}: holds {len(excess):,} bytes of pixels more than its header "
                f"describes, so its size is wrong. {EXPORT_AGAIN}"
            )

    def _read_plain(self, frame: Frame) -> bytes | memoryview:
        header, size = frame.header, self._frame_bytes(frame.header)
        data = np.empty(size, np.uint8).data
        with frame.path.open("rb", 0) as file:
            file.seek((header.parsed.pixel_offset or 0) + frame.index * size)
            if file.readinto(data) != size:
                raise EOFError
            excess = header.parsed.pixel_length - header.frame_count * size
            if excess and frame.index == header.frame_count - 1:
                self._check_excess(header, file.read(min(excess, MAX_PADDING_BYTES)))
        return data

    def _unpack(self, header: Header) -> Sequence[bytes | memoryview]:
        """Returns the pixel data of each frame, as if it were the only one in its file."""
        parsed, count = header.parsed, header.frame_count
        start = parsed.pixel_offset or 0
        with refusing(header.path, _DAMAGED), mapped(header.path) as stream:
            if parsed.syntax == _DEFLATED:
                stream.seek(parsed.dataset_offset)
                data, whole = inflate(stream, start + parsed.pixel_length + MAX_PADDING_BYTES)
                if not whole:
                    raise EOFError
                size = self._frame_bytes(header)
                self._check_excess(header, data[start + count * size : start + parsed.pixel_length])
                return [memoryview(data)[start + i * size :][:size] for i in range(count)]
            stream.seek(start)
            frames = list(generate_frames(BytesIO(stream.read()), number_of_frames=count))
            if len(frames) != count:
                raise EOFError
            # `encapsulate` would pad a frame that lacks its last byte, and so hide the loss.
            return [itemize_fragment(b"") + itemize_fragment(frame) for frame in frames]


def to_hounsfield(frame: Frame, stored: NDArray[Any], bits: int, offset: float) -> NDArray[Any]:
    """Rescales, adds the offset and clips at air. Padding becomes air."""
    slope, intercept = frame.rescale or (1.0, 0.0)
    intercept += offset
    floor = AIR_HU - intercept
    # The common case stays in 16 bits, which is several times as fast.
    whole = (
        slope == 1
        and intercept.is_integer()
        and stored.itemsize <= 2
        and max(int(stored.max()) + max(intercept, 0), abs(intercept), abs(floor)) <= _INT16.max
    )
    if whole:
        values = stored.view(np.int16) if stored.itemsize == 2 else stored.astype(np.int16)
        values = values.clip(np.int16(floor), np.int16(_INT16.max))
        values += np.int16(intercept)
    else:
        values = stored * slope + intercept
    if padding := _padding(frame, bits, signed=stored.dtype.kind == "i"):
        low, high = padding
        if max(low * slope, high * slope) + intercept > AIR_HU:
            values[(stored >= low) & (stored <= high)] = AIR_HU
    if whole:
        return np.asarray(values)
    if values.max() > MAX_HU:
        raise InputError(
            f"{frame.path}: holds {values.max():.6g} HU, which no scanner gives: the rescale or "
            f"the pixels are damaged. {EXPORT_AGAIN}"
        )
    return as_hounsfield(values.clip(AIR_HU))


def _padding(frame: Frame, bits: int, *, signed: bool) -> tuple[int, int] | None:
    if (value := frame.elements.unsigned("PixelPaddingValue")) is None:
        return None
    limit = frame.elements.unsigned("PixelPaddingRangeLimit")
    ends = [value, value if limit is None else limit]
    if signed:
        ends = [end - 2**16 if end >= 2**15 else end for end in ends]
        ends = [end - 2**bits if 2 ** (bits - 1) <= end < 2**bits else end for end in ends]
    return min(ends), max(ends)
