"""The minimizer of E(x) = |y - A x|^2 / 2 + lam |x|_1."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .errors import DecompositionError


def l1vm(image: ArrayLike, sigma_px: float = 2.25, lam: float = 2e-5) -> NDArray[np.float64]:
    """Return the source strengths that minimize E(x)."""
    y = np.asarray(image, dtype=float)
    down, along = (
        np.exp(-0.5 * (np.subtract.outer(np.arange(n), np.arange(n)) / sigma_px) ** 2)
        / (np.sqrt(2 * np.pi) * sigma_px)
        for n in y.shape
    )
    (sy, uy), (sx, ux) = np.linalg.eigh(down), np.linalg.eigh(along)
    gain, data = np.outer(sy, sx), uy.T @ y @ ux
    rho = 0.2 * lam / max(abs(y).max(), lam)
    z, u = np.zeros_like(y), np.zeros_like(y)
    for step in range(50_000):
        x = uy @ ((gain * data + rho * (uy.T @ (z - u) @ ux)) / (gain**2 + rho)) @ ux.T
        v = 1.7 * x - 0.7 * z + u
        u = np.clip(v, -lam / rho, lam / rho)
        z = v - u
        if step % 50 == 0:
            cost = ((y - down @ z @ along) ** 2).sum() / 2 + lam * abs(z).sum()
            dual = y - down @ x @ along
            dual *= lam / max(lam, abs(down @ dual @ along).max())
            if cost - (dual * (y - dual / 2)).sum() <= 1e-5 * cost:
                return z
    raise DecompositionError("L1VM did not converge. Raise lam.")
