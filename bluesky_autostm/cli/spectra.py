"""`autostm spectra`: run the `measure_spectra` plan on an instrument."""

import argparse
import json
from typing import Any

from ._arguments import add_size_argument
from ._instrument import (
    add_instrument_arguments,
    add_run_arguments,
    add_sweep_arguments,
    run_on_instrument,
    sweep_of,
    sweep_words,
    time_words,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_instrument_arguments(parser, "0 measured, 1 failed, 2 no defects, or not every place was reached")
    add_sweep_arguments(parser)
    where = parser.add_argument_group("the places, in nm (default: the defects in the present frame)")
    places = where.add_mutually_exclusive_group()
    places.add_argument("--at", type=_json_or_word, metavar="JSON", help="defects, or any at= of the plan")
    places.add_argument(
        "--point", type=float, nargs=2, action="append", metavar=("X", "Y"), help="one or more"
    )
    places.add_argument("--line", type=float, nargs=5, metavar=("X0", "Y0", "X1", "Y1", "POINTS"))
    places.add_argument("--grid", type=int, nargs=2, metavar=("COLUMNS", "ROWS"), help="over the frame")
    add_size_argument(where, "of the grid")
    where.add_argument("--center-nm", "--center", type=float, nargs=2, metavar=("X", "Y"), help="of the grid")
    where.add_argument("--per-kind", type=int, metavar="N", help="defects of each kind (default: all)")
    where.add_argument("--no-image", action="store_true", help="go straight to the points; follow no drift")
    where.add_argument(
        "--tolerance-nm", type=float, metavar="NM", help="default: a quarter of a lattice constant"
    )
    add_run_arguments(parser)


def run(args: argparse.Namespace) -> int:
    options = {"sweep": sweep_of(args), "at": _places(args), "image": False if args.no_image else None}
    options |= {"per_kind": args.per_kind, "tolerance_nm": args.tolerance_nm}

    from bluesky_autostm import measure_spectra

    return run_on_instrument(args, measure_spectra, options, _describe)


def _json_or_word(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text  # the plan says what it takes


def _places(args: argparse.Namespace) -> Any:
    of_grid = {
        key: value
        for key, value in (("size_nm", args.size), ("center_nm", args.center_nm))
        if value is not None
    }
    if args.grid:
        return {"grid": args.grid, **of_grid}
    if of_grid:
        raise ValueError("--size and --center-nm belong to a grid. Add --grid COLUMNS ROWS.")
    if args.line:
        count = args.line[4]
        return {
            "line": [args.line[:2], args.line[2:4]],
            "points": int(count) if count.is_integer() else count,
        }
    return args.point or args.at


def _describe(start: dict[str, Any]) -> dict[str, str]:
    asked = start["plan_args"]
    at = asked["at"]
    if at == "defects":
        places = f"{asked['per_kind'] or 'all'} of each kind of defect"
    elif isinstance(at, list):
        places = f"{len(at)} given"
    elif "line" in at:
        places = "{} from ({:g}, {:g}) to ({:g}, {:g}) nm".format(
            at["points"], *at["line"][0], *at["line"][1]
        )
    else:
        places = "{} x {} over {:g} x {:g} nm".format(*at["grid"], *at["size_nm"])
    return {
        "Sweep": sweep_words(start),
        "Places": places + ("" if asked["image"] else ", without an image"),
        "Time": time_words(start),
    }
