"""The top of a peak, between pixels."""

import numpy as np
from numpy.typing import NDArray


def slope_and_curvature(near: NDArray) -> tuple[NDArray, NDArray]:
    """Describe the paraboloid through 3 x 3 values at their middle, along the array's two axes.

    A maximum has a curvature with a positive determinant, and lies at `inv(curvature) @ slope`.
    """
    slope = np.array([near[2, 1] - near[0, 1], near[1, 2] - near[1, 0]]) / 2
    twist = (near[0, 2] + near[2, 0] - near[0, 0] - near[2, 2]) / 4
    down, across = 2 * near[1, 1] - near[::2, 1].sum(), 2 * near[1, 1] - near[1, ::2].sum()
    return slope, np.array([[down, twist], [twist, across]])
