"""A bag source hides whether a network learns from images, cached features or embeddings."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from torch import Tensor

from ctmil.cohort import Case
from ctmil.networks import Encoder
from ctmil.networks.chunks import FEATURE_CHUNK_SLICES
from ctmil.runtime.executor import Executor
from ctmil.training.member import Bag
from ctmil.training.resident import Resident
from ctmil.training.store import Part, Store, Stored, read_parts
from ctmil.training.views import View

type ByCase = Mapping[Case, Stored]


@dataclass(eq=False)
class BagSource(ABC):
    """It fills the store the first time that a view is asked for, and remembers the entries.

    All ranks share that work, so `Method.prepare` asks for each view before any member is trained.
    """

    cases: Sequence[Case]
    store: Store
    encoder: Encoder
    """Every member starts from it."""
    _images: dict[View | None, ByCase] = field(default_factory=dict, init=False)
    _features: dict[View | None, ByCase] = field(default_factory=dict, init=False)

    trains_encoder = False

    @abstractmethod
    def inputs(self, view: View | None = None) -> ByCase:
        """Returns what a training step reads."""

    def images(self, view: View | None = None) -> ByCase:
        if view not in self._images:
            self._images[view] = self.store.images(self.cases, view)
        return self._images[view]

    def features(self, view: View | None = None) -> ByCase:
        """Returns the maps of the encoder as it is before any fine-tuning."""
        if view not in self._features:
            self._features[view] = self.store.features(self.cases, self.encoder, view)
        return self._features[view]

    def load(self, case: Case, view: View | None = None) -> Bag:
        """Returns a whole scan, to be scored."""
        stored, ready = self.inputs(view)[case], self._images.get(view)
        return Bag(
            lambda encoder: self._encode_scan(encoder, stored.read()),
            lambda: (ready[case] if ready else self.store.image(case, view)).read(),
            stored.transform,
        )

    def with_encoder(self, encoder: Encoder, cases: Sequence[Case]) -> BagSource:
        return replace(self, encoder=encoder, cases=cases)

    def member_encoder(self) -> Encoder:
        """Returns the encoder of a new member."""
        return self.encoder

    def read(self, parts: Sequence[Part]) -> Tensor:
        """Reads some slices of `inputs` for a training step."""
        return self._resident.read(parts)

    def encode(self, encoder: Encoder, inputs: Tensor) -> Tensor:
        """Turns what was read into maps on the device."""
        return inputs

    @property
    def chunk_slices(self) -> int:
        """This many slices go through `encode` and a network at once."""
        return FEATURE_CHUNK_SLICES

    @property
    def executor(self) -> Executor:
        """A trunk or a GPU is best given one thing at a time. A head is too little to divide."""
        on_cpu = self.store.runtime.device.type == "cpu"
        return Executor(self.trains_encoder, threads=on_cpu and not self.trains_encoder)

    @cached_property
    def _resident(self) -> Resident:
        return Resident(self.store.runtime)

    def _encode_scan(self, encoder: Encoder, inputs: Tensor) -> Tensor:
        return inputs


class CachedFeatures(BagSource):
    """The trunk is frozen, so its features are computed once and all members share it."""

    def inputs(self, view: View | None = None) -> ByCase:
        return self.features(view)


class Embeddings(CachedFeatures):
    """The user's embeddings take the place of cached features."""

    def features(self, view: View | None = None) -> ByCase:
        return self.images()


class Images(BagSource):
    """Each member fine-tunes its own copy of the trunk on the images."""

    trains_encoder = True

    def inputs(self, view: View | None = None) -> ByCase:
        return self.images(view)

    def member_encoder(self) -> Encoder:
        return copy.deepcopy(self.encoder)

    def read(self, parts: Sequence[Part]) -> Tensor:
        """The encoder uploads a chunk at a time, and a GPU's memory is left to its activations."""
        return read_parts(parts)

    def encode(self, encoder: Encoder, inputs: Tensor) -> Tensor:
        maps: Tensor = encoder(inputs[:, : encoder.channels])
        return maps

    @property
    def chunk_slices(self) -> int:
        return self.store.runtime.chunk_slices(self.encoder.size)

    def _encode_scan(self, encoder: Encoder, inputs: Tensor) -> Tensor:
        return encoder.encode_scan(inputs, self.store.runtime)
