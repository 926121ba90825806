"""Lattices and tips in real scans from public repositories. Their labels are model-labelled."""

import numpy as np

from bluesky_autostm.analysis.diagnosis import TIP_KINDS
from harness.real_lattices import HALVES, VARIANTS, groups, verdict
from harness.real_tips import FINDINGS, altered, kinds, labelled


def real_tips(copies: int = 40) -> None:
    rng = np.random.default_rng(10_000)
    sound, alarms, alarms_in_copies = 0, [], []
    print("| Real scan | label | found |\n|---|---|---|")
    for name, label, scan in labelled():
        if label != "sound":
            print(f"| {name} | {label} | {FINDINGS[label] if FINDINGS.get(label) in kinds(scan) else 'no'} |")
            continue
        sound += 1
        alarms += [name] * bool(kinds(scan) & TIP_KINDS)
        for _ in range(copies):
            alarms_in_copies += [(name, kind) for kind in kinds(altered(scan, rng)) & TIP_KINDS]
    print(f"\nTip findings in {sound} sound scans: {alarms}; in {sound * copies} copies: {alarms_in_copies}")


def real() -> None:
    print("| Half | Real scans |", " | ".join(groups()), "| not right |\n|---|---|---|---|---|---|")
    for half in HALVES:
        for variant in ("as they are", "without the retrace") if half == "unseen" else VARIANTS:
            verdicts = [
                {one["id"]: verdict(one, variant) for one in group} for group in groups(half).values()
            ]
            read = [[word for word in group.values() if word != "unreadable"] for group in verdicts]
            counts = " | ".join(f"{group.count('right')} of {len(group)}" for group in read)
            rest = ", ".join(
                f"{name} ({word})" for one in verdicts for name, word in one.items() if word != "right"
            )
            print(f"| {half} | {variant} | {counts} | {rest} |", flush=True)
