"""What `find_defects` returns."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True, eq=False)
class DefectKind:
    """Defects that look alike, in any orientation.

    Attributes
    ----------
    count
        How many were found.
    density_per_nm2, density_sd_per_nm2
        The count over the area that could be judged, and its Poisson error.
    height_pm, extent_nm
        The medians of its members.
    mean_image_pm
        The members, centered, turned to one orientation and averaged, without lattice or background.
    image_size_nm
        The side of that square image.
    """

    count: int
    density_per_nm2: float
    density_sd_per_nm2: float
    height_pm: float
    extent_nm: float
    mean_image_pm: NDArray[np.float64]
    image_size_nm: float

    def __str__(self) -> str:
        return f"{self.count} {'bright' if self.height_pm > 0 else 'dark'}, {self.extent_nm:.2g} nm across"


@dataclass(frozen=True, kw_only=True, eq=False)
class Defects:
    """The defects of one image, tallest first. `len` counts them.

    Attributes
    ----------
    xy_px
        (n, 2): the centers, x along a row and y down the rows, with pixel centers at whole numbers.
    kind
        (n,): an index into `kinds`.
    extent_nm
        (n,): the diameter of the circle that holds a defect down to half its height.
    height_pm
        (n,): over the surface around it; negative if dark.
    significance
        (n,): the height in standard deviations of the noise and standing waves of the defect's size.
    kinds
        The kinds, commonest first.
    flat_pm
        The image with its terraces and lines brought to one height, and NaN where it was not searched.
    size_nm
        The image's width and height.
    """

    xy_px: NDArray[np.float64]
    kind: NDArray[np.intp]
    extent_nm: NDArray[np.float64]
    height_pm: NDArray[np.float64]
    significance: NDArray[np.float64]
    kinds: tuple[DefectKind, ...]
    flat_pm: NDArray[np.floating]
    size_nm: tuple[float, float]

    def __len__(self) -> int:
        return len(self.xy_px)

    def __repr__(self) -> str:
        return f"<Defects in {self.area_nm2:.4g} nm^2: {'; '.join(map(str, self.kinds)) or 'none'}>"

    @property
    def judged(self) -> NDArray[np.bool_]:
        """The pixels that were searched: all but step edges and what was not scanned."""
        return ~np.isnan(self.flat_pm)

    @property
    def area_nm2(self) -> float:
        """The area that was searched. If it is 0, finding no defect says nothing."""
        return float(self.judged.mean()) * math.prod(self.size_nm)

    @property
    def xy_nm(self) -> NDArray[np.float64]:
        """(n, 2): the centers, from the image's top left corner."""
        return (self.xy_px + 0.5) * np.divide(self.size_nm, self.flat_pm.shape[::-1])

    def table(self) -> dict[str, NDArray]:
        """Return columns with a row for each defect, as `pandas.DataFrame` takes them."""
        places = dict(zip(("x_px", "y_px", "x_nm", "y_nm"), [*self.xy_px.T, *self.xy_nm.T], strict=True))
        return places | {
            name: getattr(self, name) for name in ("kind", "extent_nm", "height_pm", "significance")
        }
