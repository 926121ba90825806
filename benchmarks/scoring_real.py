"""The lattice finder on real scans from public repositories. Their labels are model-labelled."""

from harness.real_lattices import VARIANTS, groups, is_right


def real() -> None:
    print("| Real scans |", " | ".join(groups()), "| missed |\n|---|---|---|---|---|")
    for variant in VARIANTS:
        right = [{entry["id"]: is_right(entry, variant) for entry in group} for group in groups().values()]
        counts = " | ".join(f"{sum(group.values())} of {len(group)}" for group in right)
        missed = ", ".join(name for group in right for name, good in group.items() if not good)
        print(f"| {variant} | {counts} | {missed} |")
