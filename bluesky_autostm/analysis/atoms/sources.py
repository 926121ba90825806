"""The atoms of a fit in progress."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray

from .geometry import inside


@dataclass(frozen=True)
class Sources:
    """Arrays with a row a source. Indexing picks sources, and `+` joins two sets."""

    xy_px: NDArray
    strength: NDArray
    start_px: NDArray
    stride_px: NDArray  # the last step
    usual: NDArray  # the strength expected of each
    on_site: NDArray  # a lattice expects an atom here
    visible: NDArray  # the image shows a clear bump here

    @classmethod
    def at(cls, xy_px: NDArray, strength: NDArray, on_site: NDArray, visible: NDArray) -> Self:
        return cls(xy_px, strength, xy_px, np.zeros_like(xy_px), strength, on_site, visible)

    @property
    def share(self) -> NDArray:
        return self.strength / self.usual

    def ordinary(self, shape: tuple[int, ...]) -> NDArray:
        """Mark those expected to be like their neighbors. Past the frame, the lattice may well have ended."""
        return (self.on_site | self.visible) & inside(self.start_px, shape, 1)

    def __len__(self) -> int:
        return len(self.xy_px)

    def __getitem__(self, keep: NDArray) -> Self:
        return type(self)(*(getattr(self, item.name)[keep] for item in fields(self)))

    def __add__(self, other: Self) -> Self:
        names = (item.name for item in fields(self))
        return type(self)(*(np.concatenate([getattr(self, name), getattr(other, name)]) for name in names))
