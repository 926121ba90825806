"""Decides whether more spectra are worth taking."""

import math

from .planning import Variances
from .prediction import Outcome, Progress

# The expected error is itself uncertain: by this factor, and by this many spectra over their number.
_MARGIN, _MARGIN_SPECTRA = 1.1, 22
_NOISE_DOUBT = 1.7  # hum and slow noise look like shapes, so the noise may be this much more than it seems
_NEGLIGIBLE = 0.35  # an error with this share of the scatter's variance adds 16% to it


def judge(variances: Variances, target_error: float, *, spectra: int, has_pairs: bool) -> Progress:
    """Return the state of a map, from the parts of its variance.

    Between distant places, a fine pattern looks like scatter. Only noise that shows along the sweep, or
    adjacent places that differ (`has_pairs`), show that it is none.
    """
    pattern, scatter = variances.mapped + variances.unknown, variances.scatter
    if not pattern + scatter > 0:
        return Progress(outcome="uniform", expected_error=0.0, spectra=spectra)
    beyond_noise = max(scatter - _NOISE_DOUBT * variances.noise, 0)
    error = math.sqrt((variances.unknown + beyond_noise) / max(pattern + beyond_noise, 1e-200))
    is_scatter = has_pairs or variances.noise > 0.8 * scatter
    # A rare defect adds little to the mean variance, so a surface is uniform only if no place stands out.
    is_flat = variances.peak < 1.5 * scatter and pattern < 0.8 * scatter

    outcome: Outcome = "mapping"
    if is_scatter and is_flat:
        outcome = "uniform"
    elif (_MARGIN + _MARGIN_SPECTRA / spectra) * error <= target_error:
        outcome = "reached"
    elif has_pairs and variances.unknown < _NEGLIGIBLE * beyond_noise and beyond_noise > 0.2 * scatter:
        outcome = "scatter"
    share = scatter / (pattern + scatter)
    return Progress(outcome=outcome, expected_error=error, noise_share=share, spectra=spectra)
