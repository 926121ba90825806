"""A stored run, read back as the objects that its plan wrote."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from bluesky_autostm.catalog.names import original_names
from bluesky_autostm.catalog.opening import BlueskyRun
from bluesky_autostm.catalog.rescoring import rescored_trials
from bluesky_autostm.model import (
    ATOMS,
    CHANNELS,
    NOTICES,
    PRIMARY,
    RESULT,
    ROWS,
    SURROGATE,
    TRIALS,
    Frame,
    Notice,
    Result,
    Trial,
    atoms_stream,
    check_format,
    device_name,
)

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from bluesky_autostm.analysis.atoms import Atoms

SWEEP_AXES = ("_sweep_bias_mV", "_sweep_height_pm")  # the endings of the keys that a sweep varies
_BATCH_BYTES = 16_000_000  # of one request, which Tiled copies several times


class StoredRun:
    """Reads the trials, frames, atoms and result of any run with STM frames, finished or not.

    Each part is read when first asked for and then kept. To follow a run in progress, make a new one.

    Parameters
    ----------
    run
        One run of a catalog, such as `catalog[-1]` or `catalog[uid]`.

    Examples
    --------
    >>> run = StoredRun(catalog[-1])  # doctest: +SKIP
    >>> run.result.outcome, run.table(), run.frame().z_pm  # doctest: +SKIP
    """

    def __init__(self, run: "BlueskyRun | StoredRun") -> None:
        if isinstance(run, StoredRun):
            self.__dict__ = run.__dict__
            return
        if "start" not in getattr(run, "metadata", {}):
            raise TypeError("This takes one run of a catalog, such as catalog[-1] or catalog[uid].")
        self.run: BlueskyRun = run
        self.start: dict[str, Any] = dict(run.metadata["start"])
        self.stop: dict[str, Any] | None = run.metadata.get("stop")  # None if killed, or still running
        self.uid: str = self.start["uid"]
        self._streams: dict[str, Any] = {}
        self._parts_by_stream: dict[str, dict[str, Any]] = {}
        self._rows_by_stream: dict[str, list[dict[str, Any]]] = {}
        check_format(self.start)

    def __repr__(self) -> str:
        return f"<StoredRun {self.start.get('plan_name', '')} {self.uid[:8]}>"

    @cached_property
    def trials(self) -> list[Trial]:
        """Every attempt at an image, in order. Stock plans record none."""
        trials = [Trial.from_data(row) for row in once_each(self.rows(TRIALS))]
        if self.stop is None:  # what was read earlier may lack the frames that these refer to
            vars(self).pop("_names", None)
            self._parts_by_stream, self._rows_by_stream = {}, {TRIALS: self.rows(TRIALS)}
        return trials

    @cached_property
    def scored(self) -> list[Trial]:
        """The trials or, for a stock plan, one for each frame as today's analysis scores it."""
        return self.trials or self._rescored()

    @cached_property
    def notices(self) -> list[Notice]:
        """What happened between trials."""
        return [Notice.from_data(row) for row in once_each(self.rows(NOTICES))]

    @cached_property
    def result(self) -> Result | None:
        """How the run ended; None if it was killed, is still running, or ran a stock plan."""
        return next((Result.from_data(row) for row in self.rows(RESULT)), None)

    @property
    def streams(self) -> list[str]:
        """The names of all its streams."""
        return list(self._names)

    @property
    def frame_streams(self) -> list[str]:
        """The streams that hold frames."""
        return [
            name for name in self._names if not name.startswith(ATOMS) and device_name(self.data_keys(name))
        ]

    @property
    def spectra_streams(self) -> list[str]:
        """The streams that hold sweeps of the bias, and then those that hold sweeps of the height."""
        return [
            name
            for axis in SWEEP_AXES
            for name in self._names
            if not name.startswith(ATOMS)  # of which a night has thousands, at a request each
            and any(key.endswith(axis) for key in self.data_keys(name))
            and self.rows(name)
        ]

    def rows(self, stream: str) -> list[dict[str, Any]]:
        """Return `time` and the scalars of each event of `stream`; none if there is no such stream."""
        if stream not in self._rows_by_stream:
            parts = self._parts(stream)
            rows = []
            if ROWS in parts:
                table = parts[ROWS].read()
                table = table.drop(columns=[key for key in table if key.startswith("ts_")])
                rows = table.rename(columns=self._original_names(stream)).to_dict("records")
                if any(part.shape[0] < len(rows) for key, part in parts.items() if key != ROWS):
                    del self._parts_by_stream[stream]  # the run went on between the two requests
            self._rows_by_stream[stream] = rows
        return self._rows_by_stream[stream]

    def event(self, stream: str, index: int) -> dict[str, Any]:
        """Return one event of `stream`: its row of scalars, and its arrays."""
        rows = self.rows(stream)
        if not -len(rows) <= index < len(rows):
            raise IndexError(f"The stream {stream!r} holds {len(rows)} events, so none has index {index}.")
        declared = self.data_keys(stream)
        return rows[index] | {
            key: part[index % len(rows)]
            for key, part in self._parts(stream).items()
            if key != ROWS and "external" not in declared[key]
        }

    def frame(self, stream: str = PRIMARY, index: int = -1) -> Frame:
        """Return one frame with its read-backs; by default the last full one."""
        self._device(stream)
        frame = Frame.from_data(self.event(stream, index))
        assert frame is not None
        return frame

    def frames(self, stream: str = PRIMARY) -> Iterator[Frame]:
        """Yield the frames of `stream` in order, holding only a few in memory."""
        device = self._device(stream)
        rows = self.rows(stream)
        keys = [f"{device}_{channel}" for channel in self.channels(stream)]
        channels = [self.channel(channel, stream, range(len(rows))) for channel in self.channels(stream)]
        for row, *images in zip(rows, *channels, strict=True):
            if frame := Frame.from_data(row | dict(zip(keys, images, strict=True))):
                yield frame

    def channel(self, channel: str, stream: str, indices: Sequence[int]) -> Iterator[NDArray[np.floating]]:
        """Yield one channel of the frames at the rising `indices`."""
        if len(indices):
            yield from self.arrays(stream, f"{self._device(stream)}_{channel}", indices)

    def arrays(self, stream: str, key: str, indices: Sequence[int]) -> Iterator[NDArray[Any]]:
        """Yield any array-valued reading of the events at the rising `indices`."""
        self.rows(stream)
        array = self._parts(stream)[key]
        batch = max(1, _BATCH_BYTES // (array.nbytes // len(array)))
        for neighbors in np.split(np.asarray(indices), np.flatnonzero(np.diff(indices) != 1) + 1):
            for first in neighbors[::batch]:
                yield from array[int(first) : int(min(first + batch, neighbors[-1] + 1))]

    def read_backs(self, stream: str, index: int) -> dict[str, Any]:
        """Return a frame's scalars, such as `bias` and `scan_width`, without loading its images."""
        prefix = f"{self._device(stream)}_"
        return {key.removeprefix(prefix): value for key, value in self.rows(stream)[index].items()}

    def has_atoms(self, stream: str, index: int) -> bool:
        """Say whether frame `index` of `stream`, from 0, was decomposed, without loading its atoms."""
        return atoms_stream(stream, index) in self._names

    def atoms(self, stream: str = PRIMARY, index: int = -1) -> "Atoms | None":
        """Return the atoms stored for a frame, if it was decomposed; by default the last full one's."""
        from bluesky_autostm.analysis.atoms import Atoms

        name = atoms_stream(stream, index + len(self.rows(stream)) if index < 0 else index)
        return Atoms.from_record(self.event(name, 0)) if self.rows(name) else None

    def defects(self, stream: str = PRIMARY) -> "pd.DataFrame":
        """Return a row for each defect in each full frame, in scanner coordinates: see `defects_table`."""
        from bluesky_autostm.analysis import defects_table

        return defects_table(self.frames(stream) if stream != PRIMARY or self.rows(stream) else ())

    def spectra(self, stream: str | None = None) -> "xr.Dataset":
        """Return every measured spectrum, good or bad, over `spectrum` and `point`.

        Parameters
        ----------
        stream
            One of `spectra_streams`; by default the first. Each number of points has its own.

        Returns
        -------
        xarray.Dataset
            The currents and lock-in signals of both directions. `bias_mV` has both dimensions, since a sweep
            may have been narrowed. Each spectrum has its `time`, the tip's `x_nm` and `y_nm`, and the fields
            of its `Verdict`, such as `is_good`, `kind` and `tip_epoch`. One that no plan judged is not good.

        Examples
        --------
        >>> spectra = run.spectra()  # doctest: +SKIP
        >>> spectra.sel(spectrum=spectra.is_good & (spectra.kind == 0))  # doctest: +SKIP
        """
        from bluesky_autostm.catalog.spectra import spectra_dataset

        streams = self.spectra_streams
        if not streams or stream not in (None, *streams):
            where = f" in {stream!r}; it has them in {streams}" if streams else ""
            raise KeyError(f"Run {self.uid[:8]} has no spectra{where}.")
        return spectra_dataset(self, stream or streams[0])

    def spectral_map(self) -> "xr.Dataset | None":
        """Return the map of `map_spectra`, over `y_nm` and `x_nm` from the top left corner, and `bias_mV`.

        Returns
        -------
        xarray.Dataset or None
            `predicted_didv_nS` and `predicted_sd_nS` everywhere; `measured_didv_nS`, NaN except where
            `measured`; `topography_pm`; and any quantity. A run that was cut short stored no map, and has it
            predicted now, with the outcome "unfinished".

        Examples
        --------
        >>> run.spectral_map().predicted_didv_nS.sel(bias_mV=150, method="nearest").plot()  # doctest: +SKIP
        """
        from bluesky_autostm.catalog.spectral_map import read_spectral_map, spectral_map_dataset

        stored = read_spectral_map(self)
        return spectral_map_dataset(stored) if stored else None

    def map(self, index: int = -1) -> "xr.Dataset | None":
        """Return the GP's `mean`, `sd` and `allowed` over setpoint and bias; by default its last state."""
        from bluesky_autostm.catalog.datasets import map_dataset

        if not self.rows(SURROGATE):
            return None
        return map_dataset(self.event(SURROGATE, index)["map"], self.start["map_axes"])

    def table(self) -> "pd.DataFrame":
        """Return a row for each trial, indexed by its number."""
        from bluesky_autostm.catalog.datasets import trials_table

        return trials_table(self.scored)

    def images(self, stream: str = PRIMARY, frames: slice = slice(None)) -> "xr.Dataset":
        """Return every channel over `frame`, `y_nm` and `x_nm`, with each frame's setting, place and time.

        The coordinates are those of pixel centers, from the frame's top left corner. `center_x_nm`,
        `center_y_nm` and `angle_deg` place each frame in the scanner's coordinates.
        """
        from bluesky_autostm.catalog.datasets import images_dataset

        return images_dataset(self, stream, frames)

    @cached_property
    def _names(self) -> dict[str, None]:
        return dict.fromkeys(self.run.base.keys())

    def _stream(self, name: str) -> Any:
        if name not in self._streams:
            self._streams[name] = self.run.base[name]
        return self._streams[name]

    def _original_names(self, stream: str) -> dict[str, str]:
        """`time` and `seq_num` are always the event's own, so signals of those names keep a last "_"."""
        names = original_names(self._stream(stream).metadata["data_keys"])
        return {key: name for key, name in names.items() if name not in ("time", "seq_num", ROWS)}

    def data_keys(self, stream: str) -> dict[str, Any]:
        """Return what the stream's descriptor says of each reading; nothing if there is no such stream."""
        if stream not in self._names:
            return {}
        names = self._original_names(stream)
        return {names.get(key, key): item for key, item in self._stream(stream).metadata["data_keys"].items()}

    def _parts(self, stream: str) -> dict[str, Any]:
        if stream not in self._parts_by_stream:
            parts = self._stream(stream).base.items() if stream in self._names else ()
            self._parts_by_stream[stream] = {
                self._original_names(stream).get(key, key): part for key, part in parts
            }
        return self._parts_by_stream[stream]

    def channels(self, stream: str) -> list[str]:
        """Name the images of a frame: the usual four, and any others of their shape."""
        prefix, keys = f"{self._device(stream)}_", self.data_keys(stream)
        shape = keys[f"{prefix}z_pm"]["shape"]
        images = (key for key in keys if key.startswith(prefix) and keys[key]["shape"] == shape)
        return list(dict.fromkeys([*CHANNELS, *(key.removeprefix(prefix) for key in images)]))

    def _rescored(self) -> list[Trial]:
        streams = self.frame_streams
        frames = ((stream, *numbered) for stream in streams for numbered in enumerate(self.frames(stream)))
        return rescored_trials(self.trials, frames, sum(len(self.rows(stream)) for stream in streams))

    def _device(self, stream: str) -> str:
        device = device_name(self.data_keys(stream))
        if device is None:
            raise KeyError(
                f"Run {self.uid[:8]} has no frames in {stream!r}; it has them in {self.frame_streams}."
            )
        return device


def rescore(run: "BlueskyRun | StoredRun") -> "pd.DataFrame":
    """Score a run's frames with today's analysis. Nothing is written: a run keeps the scores that it used.

    Parameters
    ----------
    run
        One run of a catalog.

    Returns
    -------
    The run's table with new scores and diagnoses, and `stored_score` beside them.

    Examples
    --------
    >>> rescore(catalog[-1])[["score", "stored_score"]]  # doctest: +SKIP
    """
    from bluesky_autostm.catalog.datasets import trials_table

    stored = StoredRun(run)
    table = trials_table(stored._rescored())
    return table.assign(stored_score=trials_table(stored.trials)["score"].astype(float))


def once_each(rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Drop the repeated rows. A pause just after an event makes Bluesky emit it again, under its number."""
    return list({row["seq_num"]: row for row in rows}.values())
