"""The pixel data of DICOM frames, as stored values and as Hounsfield units."""

from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import config, uid
from pydicom.encaps import generate_frames

from ctmil.errors import InputError
from ctmil.scans.dicom.codecs import COMPRESSED, decompress
from ctmil.scans.dicom.elements import UNDEFINED_LENGTH, inflate, mapped
from ctmil.scans.dicom.header import Frame, Header
from ctmil.scans.limits import EXPORT_AGAIN, MAX_DEFLATE_RATIO, MAX_HU, refusing
from ctmil.scans.scan import AIR_HU, as_hounsfield

_PLAIN = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian)
_DEFLATED = uid.DeflatedExplicitVRLittleEndian
_TRAILING_BYTES = 2**20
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
    if parsed.syntax not in (*_PLAIN, _DEFLATED) and parsed.syntax not in COMPRESSED:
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
    if (parsed.pixel_length == UNDEFINED_LENGTH) != (parsed.syntax in COMPRESSED):
        raise InputError(f"{path}: the pixels are not in the stated syntax. {EXPORT_AGAIN}")
    if parsed.syntax not in COMPRESSED:
        rows, columns = header.shape
        needed = header.frame_count * rows * columns * allocated // 8
        with refusing(path, _DAMAGED):
            room = path.stat().st_size * (MAX_DEFLATE_RATIO if parsed.syntax == _DEFLATED else 1)
        present = max(min(parsed.pixel_length, room - (parsed.pixel_offset or 0)), 0)
        if not needed <= present <= needed + 2:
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
        """The stored values. `signed` overrides a header that calls them unsigned."""
        header = frame.header
        encoding, syntax = self.encodings[header], header.parsed.syntax
        width = encoding.bytes_per_pixel
        with refusing(header.path, _DAMAGED):
            if syntax in _PLAIN:
                values = self._read_plain(frame)
            else:
                data = (self._unpacked.get(header) or self._unpack(header))[frame.index]
                if syntax == _DEFLATED:
                    values = np.frombuffer(data, f"<u{width}").reshape(header.shape)
                else:
                    values = decompress(header.path, syntax, bytes(data), header.shape, width)
        values = values.astype(f"u{width}", copy=False)
        spare = 8 * width - encoding.bits
        if signed or encoding.signed:
            values = values.view(f"i{width}")
        # The spare bits may hold an overlay, or zeros where a sign extension belongs.
        return values << spare >> spare if spare else values

    def _read_plain(self, frame: Frame) -> NDArray[Any]:
        parsed = frame.header.parsed
        order = ">" if parsed.syntax == uid.ExplicitVRBigEndian else "<"
        width = self.encodings[frame.header].bytes_per_pixel
        values = np.empty(frame.header.shape, f"{order}u{width}")
        with frame.path.open("rb", 0) as file:
            file.seek((parsed.pixel_offset or 0) + frame.index * values.nbytes)
            if file.readinto(values.data) != values.nbytes:
                raise EOFError
        return values

    def _unpack(self, header: Header) -> Sequence[bytes | memoryview]:
        parsed, count = header.parsed, header.frame_count
        start = parsed.pixel_offset or 0
        with refusing(header.path, _DAMAGED), mapped(header.path) as stream:
            if parsed.syntax == _DEFLATED:
                stream.seek(parsed.dataset_offset)
                data, whole = inflate(stream, start + parsed.pixel_length + _TRAILING_BYTES)
                if not whole:
                    raise EOFError
                size = header.shape[0] * header.shape[1] * self.encodings[header].bytes_per_pixel
                return [memoryview(data)[start + i * size :][:size] for i in range(count)]
            stream.seek(start)
            frames = list(generate_frames(BytesIO(stream.read()), number_of_frames=count))
            if len(frames) != count:
                raise EOFError
            return frames


def to_hounsfield(frame: Frame, stored: NDArray[Any], bits: int) -> NDArray[Any]:
    """Rescaled and clipped at air, with padding as air."""
    slope, intercept = frame.rescale or (1.0, 0.0)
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
