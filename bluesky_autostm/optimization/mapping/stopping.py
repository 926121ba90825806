"""Decides whether more spectra are worth taking."""

import math

from .planning import Variances
from .prediction import Outcome, Progress

_UNIFORM = 0.4  # on a uniform surface, the pattern has less than this share of the scatter's variance
_NEGLIGIBLE = 0.12  # an error with this share of the scatter's variance adds 6% to it


def judge(variances: Variances, *, target_error: float, spectra: int) -> Progress:
    """Return the state of a map, from the parts of its variance."""
    pattern, scatter = variances.mapped + variances.unknown, variances.scatter
    if not pattern + scatter > 0:
        return Progress(outcome="uniform", expected_error=0.0, spectra=spectra)
    beyond_noise = max(scatter - variances.noise, 0)
    error = math.sqrt((variances.unknown + beyond_noise) / max(pattern + beyond_noise, 1e-200))

    outcome: Outcome = "mapping"
    if pattern < _UNIFORM * scatter and variances.unknown < _NEGLIGIBLE * scatter:
        outcome = "uniform"
    elif error <= target_error:
        outcome = "reached"
    elif variances.unknown < _NEGLIGIBLE * beyond_noise:
        outcome = "scatter"
    return Progress(
        outcome=outcome, expected_error=error, noise_share=scatter / (pattern + scatter), spectra=spectra
    )
