"""The words that a report may use and an operator may not know. A page explains those that it uses."""

import re

from bluesky_autostm.catalog import StoredRun

_SCORES = {
    "score": "The lattice's height over the noise, both RMS. From about 1.5 the atoms are plain to the eye; "
    "0 means that no lattice showed.",
    "bragg_pm": "The height of the lattice's Bragg peaks, in pm.",
    "features": "The fine detail that trace and retrace share, over what they do not. "
    "From about 1.5 it is plain to the eye.",
}

# Each term, the pattern by which it shows in a page, and its meaning.
_TERMS = (
    ("Trial", r"[Tt]rials?", "One attempt at an image. All are numbered in order, whatever they were for."),
    (
        "Short scan",
        r"short scan|1/\d+ frame",
        "A small part of the frame, which is enough to judge a setting.",
    ),
    ("Confirm", r"confirm(ed)?", "A full frame at the best setting, taken to check what short scans showed."),
    ("Reference", r"reference", "A setting that is scanned again, to see whether the tip has changed."),
    (
        "Hazard",
        r"hazards?",
        "A sign of harm in a trial: an unstable or changed tip, Z diving, a dragged feature or a crash.",
    ),
    ("Leveled", r"leveled", "With the tilt and the offsets between lines taken out. Stored images are raw."),
    ("Bragg peak", r"Bragg", "A spot in the Fourier transform that the lattice makes, or its height."),
    ("Strips", r"strips", "Five bands of a frame. A peak that varies among them shows an unsteady tip."),
    (
        "Kind",
        r"Kind \d+|kind \d+",
        "Defects that look alike. The picture of a kind is the mean of its members.",
    ),
    ("dI/dV", r"dI/dV", "The slope of current against bias. It follows the density of states under the tip."),
    ("Clean surface", r"clean surface", "A place far from all defects. Its spectrum is the reference."),
    (
        "Tip state",
        r"tip state|tip in doubt|another tip",
        "The number rises when the clean surface's spectrum shows that the tip has changed. Spectra taken "
        "since the last check may be of either tip, and are in doubt.",
    ),
    (
        "Expected error",
        r"[Ee]xpected error",
        "The model's estimate of its RMS error, as a share of how much the spectra vary over the map. "
        "Giving the mean spectrum everywhere would have 1. In a search for a maximum, it is how much higher "
        "that may still be.",
    ),
    ("Overview", r"[Oo]verviews?", "A wide, quick and gentle scan, in which flat squares are sought."),
    ("RMS", r"RMS", "Root mean square."),
    (
        "GP",
        r"GP",
        "Gaussian process: the model that estimates the score at every setting from the trials so far. "
        "Its mean is the estimate, and its variance the uncertainty, squared.",
    ),
    ("Forbidden", r"forbidden", "Settings that the limits rule out. They are never tried."),
    ("Settle doubt", r"settle doubt", "A trial chosen to tell soonest which setting is best."),
    ("Likely best", r"likely best", "A trial at a setting that may well be the best."),
    ("Coverage", r"coverage", "A trial chosen far from the others, because no signal had shown yet."),
    ("EI", r"EI", "Expected improvement: try the setting that should raise the best score most."),
    ("PI", r"PI", "Probability of improvement: try the setting most likely to beat the best score."),
    (
        "UCB",
        r"UCB",
        "Upper confidence bound: try the setting whose expected score plus uncertainty is highest. "
        "A larger β gives more weight to the uncertainty.",
    ),
    ("MΩ", r"MΩ", "The junction's resistance, bias over setpoint. The lower it is, the closer the tip."),
)


def terms(run: StoredRun, page_text: str) -> dict[str, str]:
    """Return the meaning of each term that `page_text` uses."""
    used = {term: meaning for term, pattern, meaning in _TERMS if re.search(rf"\b({pattern})\b", page_text)}
    if not re.search(r"\b[Ss]core\b", page_text):
        return used
    described = run.start.get("objective") or run.start.get("plan_args", {}).get("objective")
    name = described.get("name") if isinstance(described, dict) else described
    name = str(name or "score") if run.trials else "score"
    meaning = _SCORES.get(name, f"The value of the run's own objective, {name}.")
    error = "± is one standard error; that of the final score allows for how repeated scans scatter"
    return {"Score": f"{meaning} Higher is better. {error}."} | used
