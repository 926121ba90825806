"""Repeat the study of Narasimha et al., doi:10.1063/5.0185362, on simulated graphene.

As published: room temperature, negative sample bias, full frames, and the mean first-order peak as the
objective. The tip is kept from changing, so that one grid of frames is the truth for every run of a seed.
"""

import argparse
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.interpolate import RegularGridInterpolator
from scipy.stats import spearmanr
from tqdm import tqdm

from bluesky_autostm.analysis import Lattice, Quality, assess, classify_stability
from bluesky_autostm.optimization import BetaAnnealing, EiUcb, Fixed, Policy, SurrogateMap, Tuner
from sim_ioc.physics import ROOM_TEMPERATURE, Microscope, make_sample, true_peaks_per_nm

PICTURE = Path("build/benchmarks/paper_tuning.png")
GRID_SIDE = 6
TRIALS = 30  # for a single acquisition
GOOD = 0.9  # of the grid's best


@dataclass(frozen=True)
class Box:
    """The paper's tip bias, which is the negative of the sample's, and its setpoint."""

    bias_mV: tuple[float, float]
    setpoint_pA: tuple[float, float]

    def __str__(self) -> str:
        return "{}-{} mV, {}-{} pA".format(*self.bias_mV, *self.setpoint_pA)


NARROW, WIDE = Box((10, 110), (400, 2000)), Box((10, 510), (50, 2000))


class Study(NamedTuple):
    box: Box
    policy: Policy
    random_start: bool = False  # the paper's start lies opposite the best corner, which any GP tries next


STUDIES = {
    **{f"EI, xi {xi}": Study(NARROW, Fixed("ei", xi, TRIALS)) for xi in (0.01, 0.1, 1)},
    **{f"PI, xi {xi}": Study(NARROW, Fixed("pi", xi, TRIALS)) for xi in (0.01, 0.1, 1)},
    **{f"UCB, beta {beta}": Study(NARROW, Fixed("ucb", beta, TRIALS)) for beta in (1, 5, 1000)},
    "EI then UCB": Study(NARROW, EiUcb()),
    "PI then UCB": Study(NARROW, EiUcb(first="pi")),
    "Beta annealing": Study(WIDE, BetaAnnealing()),
    "EI, xi 0.1, random start": Study(NARROW, Fixed("ei", 0.1, TRIALS), random_start=True),
    "UCB, beta 1, random start": Study(NARROW, Fixed("ucb", 1, TRIALS), random_start=True),
}


@dataclass(frozen=True, kw_only=True)
class Run:
    settings: NDArray  # (trials, 2): tip bias and setpoint
    qualities: list[Quality]
    true_shares: NDArray  # each trial's true objective, over the grid's best
    recommended_share: float
    map: SurrogateMap


class Truth:
    """The objective on a logarithmic grid, measured at the true peaks."""

    def __init__(self, scope: Microscope, box: Box) -> None:
        axes = [np.geomspace(*bounds, GRID_SIDE).tolist() for bounds in (box.bias_mV, box.setpoint_pA)]
        self.bragg_pm = np.empty((GRID_SIDE, GRID_SIDE))
        scope = scope.clone(seed=1000)
        lattice = Lattice(true_peaks_per_nm(scope, scope.scan()))
        for row, column in np.ndindex(self.bragg_pm.shape):
            self.bragg_pm[row, column] = _measure(scope, axes[0][row], axes[1][column], lattice).bragg_pm
        shares = np.maximum(self.bragg_pm / self.bragg_pm.max(), 1e-3)
        self._log_share = RegularGridInterpolator(
            np.log(axes), np.log(shares), bounds_error=False, fill_value=None
        )

    def share(self, settings: NDArray) -> NDArray:
        return np.exp(self._log_share(np.log(settings)))


def _measure(scope: Microscope, tip_bias_mV: float, setpoint_pA: float, lattice: Lattice | None) -> Quality:
    scope.setpoint_pA = 50  # on the way, the resistance must not dip
    scope.bias_mV, scope.setpoint_pA = -tip_bias_mV, setpoint_pA
    scope.wait(1.0)
    frame = scope.scan()
    return assess(frame.z_pm, frame.size_nm, frame.retrace_pm, expected=lattice)


def _tune(scope: Microscope, study: Study, truth: Truth, seed: int) -> Run:
    box, policy, random_start = study
    low_mV, high_mV = box.bias_mV
    start = {"bias_mV": -high_mV, "setpoint_pA": box.setpoint_pA[0]}
    if random_start:
        rng = np.random.default_rng(seed)
        start = {"bias_mV": -rng.uniform(low_mV, high_mV), "setpoint_pA": rng.uniform(*box.setpoint_pA)}
    tuner = Tuner((-high_mV, -low_mV), box.setpoint_pA, policy=policy, start=start, seed=seed)
    settings, qualities, lattice = [], [], None
    while not tuner.done:
        (point,) = tuner.suggest(1)
        settings.append((-point["bias_mV"], point["setpoint_pA"]))
        qualities.append(quality := _measure(scope, *settings[-1], lattice))
        lattice = lattice or quality.lattice
        # The published GP fits its own noise, and is told no error.
        tuner.ingest([{**point, "score": quality.bragg_pm, "score_sd": 1e-3}])
    ((_, best, _),) = tuner.get_best_points()
    return Run(
        settings=np.array(settings),
        qualities=qualities,
        true_shares=truth.share(np.array(settings)),
        recommended_share=truth.share(np.array([-best["bias_mV"], best["setpoint_pA"]])).item(),
        map=tuner.map(),
    )


def _print_truth(truths: dict[Box, list[Truth]]) -> None:
    print("| Box | Grids best at least bias and most current | Best peak (pm) | Start, as a share of it |")
    print("|---|---|---|---|")
    for box, grids in truths.items():
        corner = sum(grid.bragg_pm[0, -1] == grid.bragg_pm.max() for grid in grids)
        best_pm, start_pm = np.array([(grid.bragg_pm.max(), grid.bragg_pm[-1, 0]) for grid in grids]).T
        start_share = np.median(start_pm / best_pm)
        print(f"| {box} | {corner}/{len(grids)} | {np.median(best_pm):.1f} | {start_share:.1%} |")


def _print_runs(runs: dict[str, list[Run]]) -> None:
    print("\n| Acquisition | Trials | First good trial (range) | Runs ending good | Good of the last 10 |")
    print("|---|---|---|---|---|")
    for name, group in runs.items():
        good = np.array([run.true_shares >= GOOD for run in group])
        first = np.sort(np.where(good.any(1), good.argmax(1) + 1, np.inf))
        median, least, most = (
            f"{n:g}".replace("inf", "never") for n in (np.median(first), first[0], first[-1])
        )
        ended = sum(run.recommended_share >= GOOD for run in group)
        print(
            f"| {name} | {good.shape[1]} | {median} ({least} to {most}) | {ended}/{len(group)} "
            f"| {good[:, -10:].mean():.0%} |"
        )


def _print_stability(runs: list[Run]) -> None:
    correlations, separated = [], 0
    for run in runs:
        peaks, variances = np.array([(q.bragg_pm, q.peak_variance) for q in run.qualities if q.bragg_pm]).T
        good = classify_stability(peaks, variances)
        correlations.append(spearmanr(peaks, variances).statistic)
        higher = peaks[good].mean() > peaks[~good].mean()
        separated += higher and variances[good].mean() < variances[~good].mean()
    print("\n| Stability, over the annealing runs | |\n|---|---|")
    print(f"| Rank correlation of peak and strip variance, median | {np.median(correlations):+.2f} |")
    print(f"| Runs whose good class has higher peaks and less variance | {separated}/{len(runs)} |")


def _draw(runs: dict[str, list[Run]]) -> None:
    names = ["EI, xi 0.1", "PI, xi 0.1", "UCB, beta 1", "UCB, beta 1000", "EI then UCB", "Beta annealing"]
    figure = Figure(figsize=(3.2 * len(names), 6), layout="constrained")
    figure.suptitle("Above: the GP mean and trials of the first seed. Below: all seeds, and their mean.")
    for name, (top, bottom) in zip(names, figure.subplots(2, len(names)).T, strict=True):
        first = runs[name][0]
        top.pcolormesh(-first.map.bias_mV, first.map.setpoint_pA, first.map.mean)
        top.scatter(*first.settings.T, s=14, c="white", edgecolors="black")
        top.set(title=name, xlabel="tip bias (mV)", ylabel="setpoint (pA)")
        shares = np.array([run.true_shares for run in runs[name]])
        trials = np.arange(1, shares.shape[1] + 1)
        bottom.plot(trials, shares.T, ".", color="0.7", markersize=3)
        bottom.plot(trials, shares.mean(0), color="C1")
        bottom.set(xlabel="trial", ylabel="true objective / best", ylim=(0, 1.05))
    PICTURE.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(PICTURE)
    print(f"\nPicture: {PICTURE}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    environment = replace(ROOM_TEMPERATURE, tip_changes_per_hour=0)
    truths: dict[Box, list[Truth]] = {NARROW: [], WIDE: []}
    runs: dict[str, list[Run]] = {name: [] for name in STUDIES}
    for seed in tqdm(range(parser.parse_args().seeds), unit="seed", disable=None):
        scope = Microscope(
            make_sample("graphene", np.random.default_rng(seed)), seed, environment=environment
        )
        for box, grids in truths.items():
            grids.append(Truth(scope, box))
        for index, (name, study) in enumerate(STUDIES.items()):
            runs[name].append(_tune(scope.clone(index), study, truths[study.box][-1], seed))
    _print_truth(truths)
    _print_runs(runs)
    _print_stability(runs["Beta annealing"])
    _draw(runs)


if __name__ == "__main__":
    main()
