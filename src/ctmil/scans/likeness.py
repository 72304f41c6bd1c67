"""A small signature of a scan's anatomy, and the search for scans that share it.

Two reconstructions of one acquisition differ in noise, sharpness and slicing, but their coarse
shapes agree far more closely than those of two people do.
"""

import base64
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float32]

_SLABS = 12
_WAVES = 16
"""The signature keeps this many cosine waves along each side of a slice."""
_SQUARED_FREQUENCY = np.add.outer(*2 * [np.arange(_WAVES, dtype=np.float32) ** 2]).ravel()
_WINDOWS = np.exp(-0.5 * (np.subtract.outer([4, 7], np.arange(_SLABS)) / 1.5) ** 2, dtype="f4")
"""Two soft windows on the slabs. They avoid the ends, which another reconstruction may lack."""

_NEIGHBOURS = 8
_MOST_DIFFERENCE = 0.06
_MOST_OF_USUAL = 0.12
"""A copy must also be this much closer than the scan's other neighbours are."""
_USUAL = 0.2
"""How much neighbours are taken to differ where a cohort is too small to measure it."""
_BLOCK = 256


def signature(pixels: NDArray[Any]) -> str:
    """Encodes the coarse shapes in twelve slabs of a volume, as 8 kB of text."""
    slices, rows, columns = pixels.shape
    down, across = _cosines(rows), _cosines(columns).T
    waves = np.stack([(down @ image.astype(np.float32) @ across).ravel() for image in pixels])
    edges = np.linspace(0, slices, _SLABS + 1)
    shares = np.diff(np.clip(edges[:, None] - np.arange(slices), 0, 1), axis=0)
    # The weights drop the mean brightness, and keep the body's outline from drowning the rest.
    slabs = shares @ waves * _SQUARED_FREQUENCY**0.25
    return base64.b64encode((slabs / (np.abs(slabs).max() or 1)).astype("<f2").tobytes()).decode()


def near_copies(signatures: Sequence[str]) -> list[tuple[int, int]]:
    """Finds the pairs of scans, by index, that show the same anatomy in the same position.

    Many scans that all look alike, as drawn test objects do, are not copies of each other.
    """
    if len(signatures) < 2:
        return []
    slabs = np.stack([np.frombuffer(base64.b64decode(text), "<f2") for text in signatures])
    slabs = slabs.reshape(len(signatures), _SLABS, -1)
    pairs = set()
    for scans, neighbours in _nearest(slabs):
        differences = _difference(slabs[scans], slabs[neighbours])
        usual = np.full(len(scans), _USUAL)
        if neighbours.shape[1] == _NEIGHBOURS:
            usual = np.sort(differences)[:, -2]
        limits = np.minimum(_MOST_DIFFERENCE, _MOST_OF_USUAL * usual)
        for row, column in np.argwhere(differences < limits[:, None]):
            one, other = int(scans[row]), int(neighbours[row, column])
            pairs.add((min(one, other), max(one, other)))
    return sorted(pairs)


def _cosines(side: int) -> Floats:
    angles = np.outer(np.arange(_WAVES), (np.arange(side) + 0.5) * np.pi / side)
    return np.asarray(np.cos(angles) / side, np.float32)


def _nearest(slabs: NDArray[np.float16]) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp]]]:
    """Yields blocks of scans with the others whose mean slab is most like theirs."""
    means = _unit(slabs.mean(axis=1, dtype=np.float32)[:, _SQUARED_FREQUENCY < 100])
    count = min(_NEIGHBOURS, len(means) - 1)
    for start in range(0, len(means), _BLOCK):
        scans = np.arange(start, min(start + _BLOCK, len(means)))
        similarity = means[scans] @ means.T
        similarity[scans - start, scans] = -np.inf
        yield scans, np.argpartition(similarity, -count)[:, -count:]


def _difference(own: NDArray[np.float16], others: NDArray[np.float16]) -> Floats:
    """Returns the share of each scan that no reslicing and blurring of a neighbour explains.

    `own` is [scan, slab, wave], `others` is [scan, neighbour, slab, wave], and the result is
    [scan, neighbour]. A blank scan differs wholly from every other.
    """
    wanted = _unit(_WINDOWS @ own.astype(np.float32))[:, None]
    offered = others.astype(np.float32)
    # A blur scales each wave by about 1 - c * frequency², so it too is a linear mixture.
    basis = _unit(np.concatenate([offered, _WINDOWS @ offered * _SQUARED_FREQUENCY], axis=2))
    across = basis.swapaxes(-1, -2)
    gram = basis @ across + 1e-5 * np.eye(basis.shape[2], dtype=np.float32)
    mixture = np.linalg.solve(gram, (wanted @ across).swapaxes(-1, -2)).swapaxes(-1, -2)
    left = np.linalg.norm(wanted - mixture @ basis, axis=-1)
    return np.asarray(np.where(wanted.any(axis=-1), left, 1).mean(axis=-1), np.float32)


def _unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9))
