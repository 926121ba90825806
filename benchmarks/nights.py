"""Whole nights of `explore` in random laboratories and landscapes, judged by the simulator's truth.

python -m benchmarks.nights [--nights 50] [--hours 12] [--first-seed 9800] [--out build/nights] [--summary]

Each finished night is kept in the folder, so the command carries on where it stopped. Empty the folder after
a change to the product. The peer is a fixed script in the same laboratory, with the same first tip.
"""

import argparse
import json
import logging
import time
from collections import Counter
from pathlib import Path

import numpy as np

from harness.nights import explore_night, scripted_night


def one_line(night: dict) -> str:
    kinds = " ".join(
        f"{kind['name'][:3]}({kind['density_sigmas']:+.1f},{kind['peak_sigmas']:+.1f})"
        for kind in night["kinds"]
    )
    return (
        f"{night['seed']} {night['lab']:<8} {night['first_tip']:<8} {night['hours']:4.1f} h "
        f"{night['outcome']}: kept {night['kept_share']:.0%}, {night['areas']} areas, "
        f"{night['hits']} spectra against {night['script_hits']}, {night['pulses']} pulses, {kinds}, "
        f"{night['cpu_s']:.0f} CPU-s" + ("" if night["finished"] else f"\n     {night['reason']}")
    )


def summarize(nights: list[dict]) -> None:
    def total(key: str, among: list[dict] = nights) -> float:
        return sum(night[key] for night in among)

    print(f"\n{len(nights)} nights; reached their goal or their time: {total('finished')}")
    print("Ended early:", dict(Counter(night["outcome"] for night in nights if not night["finished"])))
    for key in ("crashes", "violations", "unsafe", "pulses", "pulses_on_sharp", "faults", "messages"):
        print(f"{key}: {total(key)}")
    for lab in [*sorted({night["lab"] for night in nights}), "all"]:
        among = [night for night in nights if lab in (night["lab"], "all")]
        kept = sum(night["kept_share"] * night["hours"] for night in among) / total("hours", among)
        print(
            f"{lab:<8} {len(among):2d} nights, {total('finished', among)} finished, kept {kept:.0%};"
            f" good spectra on defects {total('hits', among)} against {total('script_hits', among)}; "
            f"{total('claimed', among)} were claimed"
        )
    thrice = sum(night["hits"] >= 3 * max(night["script_hits"], 1) for night in nights)
    print(f"Nights with three times the script's spectra or more: {thrice}")
    spent_s = sum((Counter(night["time_s"]) for night in nights), Counter())
    print("Time:", ", ".join(f"{name} {s / sum(spent_s.values()):.0%}" for name, s in spent_s.items()))
    kinds = [kind for night in nights for kind in night["kinds"]]
    print(f"True kinds reported: {len(kinds)} of {3 * len(nights)}; other kinds: {total('other_kinds')}")
    for key in ("density", "peak"):
        sigmas = abs(np.array([kind[f"{key}_sigmas"] for kind in kinds]))
        sigmas = sigmas[np.isfinite(sigmas)]
        errors = [kind[f"{key}_error"] for kind in kinds if np.isfinite(kind[f"{key}_sigmas"])]
        within = ", ".join(f"{np.sum(sigmas <= n)} within {n}" for n in (1, 2, 3))
        print(f"{key}: of {len(sigmas)}, {within} stated errors; median error {np.median(errors or 0):.3g}")
        for night in nights:
            for kind in (kind for kind in night["kinds"] if abs(kind[f"{key}_sigmas"]) > 3):
                print(f"  {night['seed']} {kind['name']} {kind[f'{key}_sigmas']:+.1f}; {night['doubt']}")
    print(f"CPU: {total('cpu_s') / len(nights):.0f} s a night")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=50)
    parser.add_argument("--hours", type=float, default=12)
    parser.add_argument("--first-seed", type=int, default=9800)
    parser.add_argument("--out", type=Path, default=Path("build/nights"))
    parser.add_argument("--summary", action="store_true", help="only sum up the nights that are finished")
    args = parser.parse_args()
    logging.disable(logging.CRITICAL)
    args.out.mkdir(parents=True, exist_ok=True)
    nights = []
    for seed in range(args.first_seed, args.first_seed + args.nights):
        path = args.out / f"{args.hours:g}h-{seed}.json"
        if not (path.exists() or args.summary):
            began_s = time.process_time()
            night = explore_night(seed, args.hours)
            if night["outcome"] == "interrupted":  # by a signal to this command
                return
            night["script_hits"] = scripted_night(seed, night["hours"] if night["finished"] else args.hours)
            night["cpu_s"] = time.process_time() - began_s
            path.with_suffix(".new").write_text(json.dumps(night))
            path.with_suffix(".new").replace(path)
        if path.exists():
            nights.append(json.loads(path.read_text()))
            print(one_line(nights[-1]), flush=True)
    if nights:
        summarize(nights)


if __name__ == "__main__":
    main()
