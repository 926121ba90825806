"""`autostm sim`: serve a simulated microscope until interrupted."""

import argparse
import errno
import math
import os
import signal
import threading
from contextlib import ExitStack
from typing import TYPE_CHECKING

from ._arguments import add_size_argument

if TYPE_CHECKING:
    from sim_ioc.instrument import Instrument
    from sim_ioc.physics import Sample

_NANONIS_PORT = 6501


def add_surface_arguments(parser: argparse.ArgumentParser) -> None:
    surface = parser.add_mutually_exclusive_group()
    surface.add_argument(
        "--sample",
        type=str.lower,
        default="graphene",
        help="graphene (default), oxide, metal, gapped, island, terraces, molecules, defects, dopants, "
        "puddles, domains, waves, superconductor or landscape",
    )
    surface.add_argument("--surface", metavar="FILE", help="use a real scan as the surface")
    add_size_argument(parser, "size of that scan, if its file states none or a wrong one")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_surface_arguments(parser)
    parser.add_argument(
        "--tip", type=str.lower, default="sharp", help="sharp (default), blunt, double or unstable"
    )
    parser.add_argument(
        "--lab",
        type=str.lower,
        default="default",
        help="default, cold, helium-3, room, air, 16-bit, dirt, hum, slow-link, or random (by --seed)",
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--speedup",
        type=float,
        default=math.inf,
        help="1 is real time (default: inf, as fast as it computes)",
    )
    parser.add_argument("--limits", metavar="FILE", help="record every step outside these limits")
    parser.add_argument("--prefix", default="SIM:STM:", help="of the PVs (default: %(default)s)")
    parser.add_argument(
        "--spectra",
        type=str.lower,
        choices=("all", "fixed", "none"),
        default="all",
        help="which PVs for spectra to serve: all (default), only the contract's fixed group, or none",
    )
    parser.add_argument("--port", type=int, help="0 for any free one (default: the protocol's usual port)")
    parser.add_argument("--interface", default="127.0.0.1", help="address to listen on (default: loopback)")
    parser.add_argument("--nanonis", action="store_true", help="speak the Nanonis protocol instead of EPICS")
    parser.add_argument(
        "--quirk", action="append", default=[], metavar="NAME", help="with --nanonis; may be repeated"
    )


def run(args: argparse.Namespace) -> int:
    from sim_ioc import make_instrument

    if args.quirk and not args.nanonis:
        raise ValueError("Quirks belong to the Nanonis protocol. Add --nanonis.")
    if args.nanonis and args.spectra != "all":
        raise ValueError("--spectra chooses PVs. Leave it out with --nanonis.")
    if args.seed < 0 or not 0 <= (args.port or 0) < 65535:
        raise ValueError("--seed must be 0 or more, and --port from 0 to 65534.")
    limits = None
    if args.limits:
        from ophyd_devices.stm import Limits

        limits = Limits.from_file(args.limits)
    instrument = make_instrument(
        chosen_sample(args), args.seed, args.speedup, limits, tip=args.tip, lab=args.lab
    )

    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    with ExitStack() as servers:
        print(f"Simulating {args.surface or args.sample}. {_serve(servers, instrument, args)}")
        if args.lab != "default":
            print(instrument.microscope.lab.describe())
        print("Press Ctrl-C to stop.", flush=True)
        while not stop.wait(0.2):  # a wait without an end ignores Ctrl-C on Windows
            pass
    for violation in instrument.violations:
        print(f"Outside the limits at {violation.time_s:.3f} s ({violation.rule}): {violation.detail}")
    return 0


def chosen_sample(args: argparse.Namespace) -> "Sample":
    """Build the sample that the arguments of `add_surface_arguments` ask for."""
    from bluesky_autostm.files import read_scan
    from sim_ioc.physics import make_sample, sample_from_image

    path = args.surface
    if path is None:
        if args.size is not None:
            raise ValueError("--size belongs to --surface. Leave it out, or name a scan file.")
        return make_sample(args.sample)
    scan = read_scan(path, size_nm=args.size)
    if scan.size_nm is None:
        raise ValueError(f"{path} does not state its size. Give it in nm: --size 10, or --size 10x5.")
    image = scan.z_pm
    if scan.constant_height and scan.current_pA is not None:
        image = scan.current_sign * scan.current_pA
    if image is None:
        raise ValueError(f"{path} holds no forward image of height or current. Choose another scan.")
    return sample_from_image(image, scan.size_nm)


def _serve(servers: ExitStack, instrument: "Instrument", args: argparse.Namespace) -> str:
    """Start the server, on a free port if the usual one is taken, and say how to reach it."""
    start = _serve_nanonis if args.nanonis else _serve_epics
    usual = _NANONIS_PORT if args.nanonis else int(os.environ.get("EPICS_CA_SERVER_PORT", 5064))
    port = usual if args.port is None else args.port
    try:
        return start(servers, instrument, args, port)
    except OSError as error:
        if args.port is None and error.errno == errno.EADDRINUSE:
            return f"Port {usual} is taken, so this is another. {start(servers, instrument, args, 0)}"
        cause = "it is taken" if error.errno == errno.EADDRINUSE else error.strerror
        raise OSError(
            f"Cannot listen on {args.interface}:{port} ({cause}). Change --port or --interface."
        ) from error


def _serve_epics(servers: ExitStack, instrument: "Instrument", args: argparse.Namespace, port: int) -> str:
    from sim_ioc import SimulatedIOC

    ioc = SimulatedIOC(instrument, args.prefix, interface=args.interface, port=port, spectra=args.spectra)
    servers.enter_context(ioc)
    variables = " ".join(f"{name}={value}" for name, value in ioc.environment.items())
    return (
        f'Connect with EpicsSTM("{ioc.prefix}", name="stm").\n'
        f"Any client finds the PVs {ioc.pv_prefix}* after: export {variables}"
    )


def _serve_nanonis(servers: ExitStack, instrument: "Instrument", args: argparse.Namespace, port: int) -> str:
    from sim_ioc.nanonis import random_quirks, serve

    quirks = [*args.quirk, *(random_quirks(args.seed) if args.lab == "random" else ())]
    server = servers.enter_context(serve(instrument, port=port, quirks=quirks, interface=args.interface))
    listed = f"\nQuirks: {', '.join(quirks)}" if quirks else ""
    return f'Connect with NanonisSTM("{server.address}", name="stm").{listed}'
