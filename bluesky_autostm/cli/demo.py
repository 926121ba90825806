"""`autostm demo`: tune a simulated microscope over Channel Access, on loopback."""

import argparse
from pathlib import Path
from typing import Any

from ._arguments import output_folder
from .sim import add_surface_arguments, chosen_sample

_LARGEST_FRAME_NM = 500.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=output_folder, default=Path("demo-output"), metavar="DIR", help="default: %(default)s"
    )
    parser.add_argument("--policy", default="auto", help="auto (default), ei_ucb, pi_ucb or beta_annealing")
    parser.add_argument("--seed", type=int, default=0)
    add_surface_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from bluesky_autostm.optimization import make_policy

    if args.seed < 0:
        raise ValueError("--seed must be 0 or more.")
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

    from ._running import run_plan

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
        status = run_plan(plan, catalog)
        stm.destroy()
    summary_figure(catalog[-1]).savefig(args.out / "summary.png", dpi=130)
    write_report(catalog[-1], args.out / "report.html")
    print(f"\nSaved in {args.out}: report.html, summary.png (before, after and the GP map) and catalog.")
    return status
