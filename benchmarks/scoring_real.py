"""Lattices and tips in real scans from public repositories. Their labels are model-labelled."""

import numpy as np

from bluesky_autostm.analysis.diagnosis import TIP_KINDS
from harness.real_lattices import VARIANTS, groups, is_right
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
    print("| Real scans |", " | ".join(groups()), "| missed |\n|---|---|---|---|---|")
    for variant in VARIANTS:
        right = [{entry["id"]: is_right(entry, variant) for entry in group} for group in groups().values()]
        counts = " | ".join(f"{sum(group.values())} of {len(group)}" for group in right)
        missed = ", ".join(name for group in right for name, good in group.items() if not good)
        print(f"| {variant} | {counts} | {missed} |")
