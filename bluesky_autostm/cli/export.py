"""`autostm export`: a run, a night or a query as Gwyddion, CSV and NeXus files."""

import argparse
from typing import Any

from bluesky_autostm.cli._arguments import output_folder
from bluesky_autostm.cli._stored import add_run_arguments, find_run, open_existing

_NAMES = {"sample": "sample", "material": "material", "tip": "tip", "plan": "plan_name"}  # and their columns
_CONDITIONS = ("night", *_NAMES, "since", "until", "text")
_NAMES_SHOWN = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument(
        "-o", "--out", type=output_folder, default="export", metavar="DIR", help="(default: export)"
    )
    parser.add_argument(
        "--format",
        action="append",
        metavar="LIST",
        help="any of gwy, csv and nexus, with commas between (default: all three)",
    )
    parser.add_argument("--skip-existing", action="store_true", help="add only the runs that DIR lacks")
    query = parser.add_argument_group("in place of one run, all that meet every condition")
    query.add_argument(
        "--night", nargs="?", const="", metavar="RUN", help="of the night with this run (default: the latest)"
    )
    for name in _NAMES:
        query.add_argument(f"--{name}", metavar="NAME", help=f"with exactly this {name}")
    query.add_argument("--since", metavar="DATE", help="begun at or after 2026-03-01, or '2026-03-01 18:00'")
    query.add_argument("--until", metavar="DATE", help="begun before this; a date means its midnight, 00:00")
    query.add_argument("--text", metavar="WORDS", help="with these words anywhere in their metadata")
    query.add_argument("--all", action="store_true", help="no condition: the whole catalog")


def run(args: argparse.Namespace) -> int:
    is_query = args.all or any(getattr(args, name) is not None for name in _CONDITIONS)
    if is_query and args.run is not None:
        raise ValueError(
            f"Both the run {args.run} and a query are given. Give one; for a run's night, --night {args.run}."
        )
    catalog = open_existing(args.catalog)
    from bluesky_autostm.views.export import FORMATS, export_runs
    from bluesky_autostm.views.words import counted

    runs = _search(catalog, args) if is_query else find_run(catalog, args.run)
    formats = ",".join(args.format or FORMATS)
    folders = export_runs(runs, args.out, formats=formats, skip_existing=args.skip_existing)
    for folder in folders:
        print(folder)
    print(f"Wrote {counted(len(folders), 'run')}." if folders else f"{args.out} already holds every run.")
    return 0


def _search(catalog: Any, args: argparse.Namespace) -> Any:
    from databroker.queries import FullText, Key

    from bluesky_autostm.catalog import by_date, by_night

    queries = [Key(f"start.{key}") == given for key, given in _given_names(args).items()]
    if args.since is not None or args.until is not None:
        queries.append(by_date(args.since, args.until))
    if args.text is not None:
        queries.append(FullText(args.text))
    if args.night is not None:
        night = _night(catalog, args.night)
        if not queries:
            return catalog[night]  # it may have no step yet
        queries.append(by_night(night))
    found = catalog
    for query in queries:
        found = found.search(query)
    if not len(found):
        raise ValueError(f"No run meets these conditions. {_what_there_is(catalog, args)}")
    return found


def _given_names(args: argparse.Namespace) -> dict[str, str]:
    return {key: getattr(args, name) for name, key in _NAMES.items() if getattr(args, name) is not None}


def _night(catalog: Any, typed: str) -> str:
    from bluesky_autostm.catalog import by_plan
    from bluesky_autostm.catalog.night import night_uid

    if not typed and not len(catalog := catalog.search(by_plan("explore"))):
        raise ValueError("The catalog has no night of explore. Choose runs by time with --since and --until.")
    start = find_run(catalog, typed or "-1").start
    if (uid := night_uid(start)) is None:
        raise ValueError(f"Run {start['uid'][:8]} is no part of a night. Leave out --night to export it.")
    return uid


def _what_there_is(catalog: Any, args: argparse.Namespace) -> str:
    from bluesky_autostm.catalog import runs_table

    if not len(table := runs_table(catalog)):
        return "The catalog is empty."
    words = [f"The catalog's runs began from {table.time.min():%F %H:%M} to {table.time.max():%F %H:%M}."]
    for key in _given_names(args):
        names = list(dict.fromkeys(map(repr, table[key].dropna()[::-1])))  # the latest first
        shown = ", ".join(names[:_NAMES_SHOWN]) + (" and more" if names[_NAMES_SHOWN:] else "")
        words.append(f"Its {key.removesuffix('_name')}s are {shown or 'not named'}.")
    return " ".join(words)
