"""`autostm demo`: tune a simulated microscope, or explore with it, over Channel Access on loopback."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from ._arguments import output_folder
from .sim import add_surface_arguments, chosen_sample

_LARGEST_FRAME_NM = 500.0
_NIGHT_S = 5400.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=output_folder, default=Path("demo-output"), metavar="DIR", help="default: %(default)s"
    )
    parser.add_argument("--explore", action="store_true", help="run a short night on a landscape instead")
    parser.add_argument("--policy", default="auto", help="auto (default), ei_ucb, pi_ucb or beta_annealing")
    parser.add_argument("--seed", type=int, default=0)
    add_surface_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from bluesky_autostm.optimization import make_policy

    if args.seed < 0:
        raise ValueError("--seed must be 0 or more.")
    if args.explore:
        return _explore(args)
    policy, sample = make_policy(args.policy), chosen_sample(args)
    name = Path(args.surface).name if args.surface else sample.name
    if (side_nm := max(sample.raster.width_nm, sample.raster.height_nm)) > _LARGEST_FRAME_NM:
        raise ValueError(
            f"{name} is {side_nm:g} nm across, and the demo scans at most {_LARGEST_FRAME_NM:g} nm. "
            "Choose a scan that shows atoms, or give its true size with --size."
        )
    print(f"Tuning a simulated microscope on {name}. Microscope times are simulated too.", flush=True)

    from bluesky_autostm import open_catalog, tune
    from bluesky_autostm.views import summary_figure, write_report
    from ophyd_devices.stm import EpicsSTM, Limits
    from sim_ioc import simulated_ioc

    catalog = open_catalog(args.out / "catalog")
    limits = Limits(
        bias_mV=sample.bias_mV,
        setpoint_pA=sample.setpoint_pA,
        min_resistance_MOhm=sample.min_resistance_MOhm,
        max_size_nm=_LARGEST_FRAME_NM,
    )
    with simulated_ioc(sample, seed=args.seed) as ioc:
        stm = EpicsSTM(ioc.prefix, name="stm", limits=limits)
        names: dict[str, Any] = {
            "sample": f"simulated {name}",
            "material": name,
            "tip": f"simulated tip {args.seed}",
        }
        plan = tune(stm, sample.bias_mV, sample.setpoint_pA, policy=policy, seed=args.seed, **names)
        status = _run_and_close(plan, catalog, stm)
    summary_figure(catalog[-1]).savefig(args.out / "summary.png", dpi=130)
    write_report(catalog[-1], args.out / "report.html")
    print(f"\nSaved in {args.out}: report.html, summary.png (before, after and the GP map) and catalog.")
    return status


def _explore(args: argparse.Namespace) -> int:
    if args.surface or args.size or args.policy != "auto" or args.sample not in ("graphene", "landscape"):
        raise ValueError("--explore has its own sample and policy. Give only --out and --seed with it.")
    print("Exploring a simulated sample for 90 minutes. Microscope times are simulated too.", flush=True)

    from bluesky_autostm import explore, open_catalog
    from bluesky_autostm.model import Sweep
    from bluesky_autostm.views import write_report
    from ophyd_devices.stm import EpicsSTM, Limits
    from sim_ioc import simulated_ioc
    from sim_ioc.physics import make_sample

    catalog, sample = open_catalog(args.out / "catalog"), make_sample("landscape")
    frame = replace(sample.raster, width_nm=16, height_nm=16, pixels=128, lines=128, speed_nm_per_s=25)
    sweep = Sweep(bias_mV=(500, -500), points=101, point_time_s=0.14, repeats=3)
    names: dict[str, Any] = {"sample": "simulated landscape", "tip": f"simulated tip {args.seed}"}
    with simulated_ioc(replace(sample, raster=frame), seed=args.seed, lab="cold") as ioc:
        stm = EpicsSTM(ioc.prefix, name="stm", limits=Limits(min_resistance_MOhm=sample.min_resistance_MOhm))
        plan = explore(
            stm, (300, 700), (50, 500), sweep, duration_s=_NIGHT_S, conditioning=True, seed=args.seed, **names
        )
        status = _run_and_close(plan, catalog, stm)
    latest = catalog[-1].start
    write_report(catalog[latest.get("parent_uid", latest["uid"])], args.out / "report.html")
    print(f"\nSaved in {args.out}: report.html and catalog.")
    return status


def _run_and_close(plan: Any, catalog: Any, stm: Any) -> int:
    """Return the exit status, once the catalog's latest run is this plan's."""
    from ._running import run_plan

    earlier = len(catalog)
    try:
        status = run_plan(plan, catalog)
    finally:
        stm.destroy()
    if len(catalog) == earlier:
        raise SystemExit(status)
    return status
