"""`autostm check`: inspect an instrument, changing nothing unless it is told to measure."""

import argparse
import json
import shutil
import sys
import textwrap
import time
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._microscope import (
    add_microscope_arguments,
    add_nanonis_arguments,
    limits_of,
    microscope_of,
    nanonis_conventions,
)

if TYPE_CHECKING:
    from ophyd_devices.stm import Finding, Limits

_WITHIN_S = 7.5  # imports included, which leaves a margin on the 10 s that are promised
_LEAST_S = 3.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_microscope_arguments(parser)
    parser.add_argument(
        "--measure",
        action="store_true",
        help="also measure the barrier, noise, drift and delays, by changing the setpoint for about a second",
    )
    nanonis = add_nanonis_arguments(parser)
    nanonis.add_argument(
        "--sxm", type=Path, metavar="FILE", help="the last scan's file, to check orientation"
    )
    nanonis.add_argument(
        "--save",
        type=Path,
        metavar="FILE",
        help="where to save the exchange (default: autostm-check-TIME.json)",
    )


def run(args: argparse.Namespace) -> int:
    began_s = time.monotonic()
    from ophyd_devices.stm import check_epics

    limits, conventions = limits_of(args), nanonis_conventions(args)
    if args.nanonis is not None:
        findings, note = _check_nanonis(args, limits, conventions, began_s)
    elif args.sxm or args.save:
        raise ValueError("--sxm and --save belong to --nanonis. Leave them out.")
    else:
        findings, note = check_epics(args.epics, limits), ""
    if args.measure:
        findings = [*findings, _measure(args, findings)]
    _print(findings)
    errors, warnings = (sum(item.level == level for item in findings) for level in ("error", "warning"))
    against = f"the limits in {args.limits}" if args.limits else "the default limits"
    verdict = "NOT READY" if errors else "Ready"
    print(f"\n{verdict} for a run within {against}. Errors: {errors}, warnings: {warnings}.{note}")
    return 1 if errors else 0


def _measure(args: argparse.Namespace, findings: list["Finding"]) -> "Finding":
    from ophyd_devices.stm import Finding, LimitError, STMError

    if any(finding.level == "error" for finding in findings):
        return Finding("warning", "measured", "Nothing, because of the errors above.")
    stm = microscope_of(args)
    try:
        stm.survey.trigger().wait()
        survey = stm.survey.get()
    except (STMError, LimitError) as error:
        return Finding("error", "measured", str(error))
    finally:
        stm.destroy()
    if survey is None:
        return Finding("warning", "measured", "Nothing: the limits leave the setpoint no room. Widen them.")
    if survey.slope_pm < -3 * survey.slope_error_pm:
        cure = "Z has the wrong sign, so a dive would go unseen: make larger Z mean further from the sample."
        return Finding("error", "measured", f"{survey.words} {cure}")
    return Finding("warning" if survey.unusual else "ok", "measured", survey.words)


def _check_nanonis(
    args: argparse.Namespace, limits: "Limits", conventions: dict[str, Any], began_s: float
) -> tuple[list["Finding"], str]:
    from ophyd_devices.stm import STMError
    from ophyd_devices.stm.nanonis import Conventions, check_nanonis

    exchange: list[dict[str, Any]] = []

    def record(port: int, direction: str, data: bytes) -> None:
        exchange.append({"time_s": round(time.monotonic() - began_s, 6), "port": port, direction: data.hex()})

    report = {"version": version("bluesky-autostm"), "address": args.nanonis, "limits": asdict(limits)}
    saved = _saved_frame(args.sxm) if args.sxm else None
    try:
        findings = check_nanonis(
            args.nanonis,
            limits,
            conventions=Conventions(**conventions),
            saved=saved,
            record=record,
            timeout_s=max(_WITHIN_S - (time.monotonic() - began_s), _LEAST_S),
        )
    except STMError as error:
        note = _save(args.save, report | {"error": str(error), "exchange": exchange}) if exchange else ""
        raise STMError(f"{error}{note}") from error
    return findings, _save(
        args.save, report | {"findings": list(map(asdict, findings)), "exchange": exchange}
    )


def _saved_frame(path: Path) -> tuple[Any, Any]:
    from bluesky_autostm.files import read_scan

    scan = read_scan(path)
    if scan.z_pm is None:
        raise ValueError(f"{path} holds no Z image. Record Z, and scan again.")
    return scan.z_pm, scan.retrace_pm


def _save(path: Path | None, report: dict[str, Any]) -> str:
    """Write the report, and return a sentence on where. A full disk must not cost the findings."""
    path = path or Path(time.strftime("autostm-check-%Y%m%d-%H%M%S.json"))
    try:
        path.write_text(json.dumps(report, indent=1))
    except OSError as error:
        return (
            f" The exchange could not be saved in {path} ({error.strerror}): name another file with --save."
        )
    return f" The exchange is saved in {path}."


def _print(findings: list["Finding"]) -> None:
    topic_width = max(len(finding.topic) for finding in findings)
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 10_000  # in a log, one line each
    for finding in findings:
        label = f"{finding.level.upper() if finding.level == 'error' else finding.level:<8} "
        label += f"{finding.topic:<{topic_width}}  "
        print(
            textwrap.fill(
                finding.message, max(width, 70), initial_indent=label, subsequent_indent=" " * len(label)
            )
        )
