"""Know the same defect again in later frames, though the sample has drifted."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from bluesky_autostm.model import Frame

from .find import find_defects
from .result import DefectKind, Defects

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = (
    *("frame", "defect", "kind", "x_nm", "y_nm", "x_px", "y_px"),
    *("extent_nm", "height_pm", "significance", "time_s"),
)
_FURTHEST_DRIFT = 0.4  # of the frame, from one frame to the next
_FURTHEST_UNPROVEN_DRIFT = 0.1  # the same, where fewer than `_LEAST_VOTES` defects show it
_LEAST_VOTES = 3
_MOST_VOTERS = 100
_SAME_PLACE_NM, _SAME_PLACE_PX = 0.6, 3  # whichever is more; beside a step, only one lobe may show
_LEAST_FOR_SHEAR = 6  # matched defects
_SAME_KIND = 1.3  # the ratio of heights and of extents, for kinds that share no defect


def frame_defects(frame: Frame) -> Defects:
    """Find a frame's defects: in its heights or, if feedback was off, in the size of its current."""
    if frame.feedback:
        return find_defects(frame.z_pm, frame.size_nm, frame.retrace_pm)
    return find_defects(abs(frame.current_pA), frame.size_nm, abs(frame.current_retrace_pA))


def defects_table(frames: Iterable[Frame]) -> "pd.DataFrame":
    """List every defect of every frame, under a number that it keeps from frame to frame.

    Parameters
    ----------
    frames
        In the order of scanning. They may differ in place, size and angle.

    Returns
    -------
    pandas.DataFrame
        A row for each sighting. `frame` counts from 0, `defect` and `kind` hold for the whole table, and
        `x_nm` and `y_nm` are in the coordinates of `stm.scan.center` at `time_s`, the frame's end.
        The other columns are those of `Defects`.

    Examples
    --------
    >>> table = defects_table(StoredRun(catalog[-1]).frames())  # doctest: +SKIP
    >>> table.groupby("defect").last()  # where each was last seen  # doctest: +SKIP
    """
    import pandas as pd

    known, tables = _KnownDefects(), []
    for number, frame in enumerate(frames):
        if found := frame_defects(frame):
            xy_nm = frame.to_scanner_nm(found.xy_px)
            defect, kind = known.identify(found, xy_nm, frame)
            own = {"frame": number, "defect": defect, "kind": kind, "x_nm": xy_nm[:, 0], "y_nm": xy_nm[:, 1]}
            tables.append(pd.DataFrame(found.table() | own | {"time_s": frame.time_s}))
    if not tables:
        return pd.DataFrame(columns=_COLUMNS)
    table = pd.concat(tables, ignore_index=True)[list(_COLUMNS)]
    # A frame's edge may cut a defect, and make it look like another kind for once.
    return table.assign(
        kind=table.groupby("defect").kind.transform(lambda kinds: np.bincount(kinds).argmax())
    )


class _KnownDefects:
    """The defects seen so far, each where the drift should have taken it by now."""

    def __init__(self) -> None:
        self._xy_nm, self._sign, self._kind = np.empty((0, 2)), np.empty(0), np.empty(0, int)
        self._kinds: list[DefectKind] = []

    def identify(self, found: Defects, xy_nm: NDArray, frame: Frame) -> tuple[NDArray, NDArray]:
        """Return the number and the kind of each of a frame's defects, and remember them."""
        sign, tolerance_nm = (
            np.sign(found.height_pm),
            max(_SAME_PLACE_NM, _SAME_PLACE_PX * frame.pixel_nm.max()),
        )
        self._xy_nm += self._drift_nm(xy_nm[:_MOST_VOTERS], sign, frame, tolerance_nm)
        numbers = self._nearest(xy_nm, sign, tolerance_nm)
        for _ in range(2):  # a drift that has changed also shears and stretches the frame
            if (seen := numbers >= 0).sum() >= _LEAST_FOR_SHEAR:
                terms = np.column_stack([xy_nm - xy_nm[seen].mean(axis=0), np.ones(len(xy_nm))])
                fit = np.linalg.lstsq(terms[seen], self._xy_nm[numbers[seen]] - xy_nm[seen])[0]
                numbers = self._nearest(xy_nm + terms @ fit, sign, tolerance_nm)

        kinds = self._kinds_in_run(found, numbers)
        count, new = len(self._sign), int((numbers < 0).sum())
        numbers[numbers < 0] = count + np.arange(new)
        self._xy_nm = np.pad(self._xy_nm, ((0, new), (0, 0)))
        self._sign, self._kind = np.pad(self._sign, (0, new)), np.pad(self._kind, (0, new))
        self._xy_nm[numbers], self._sign[numbers], self._kind[numbers] = xy_nm, sign, kinds
        return numbers, kinds

    def _drift_nm(self, xy_nm: NDArray, sign: NDArray, frame: Frame, tolerance_nm: float) -> NDArray:
        """Return the shift that puts most known defects on present ones; zero if no shift is convincing."""
        side_nm = max(frame.size_nm)
        pairs = KDTree(xy_nm).sparse_distance_matrix(
            KDTree(self._xy_nm), _FURTHEST_DRIFT * side_nm, output_type="ndarray"
        )
        pairs = np.sort(
            pairs[sign[pairs["i"]] == self._sign[pairs["j"]]], order="v"
        )  # a tie goes to the shortest
        if not len(pairs):
            return np.zeros(2)
        shifts_nm = xy_nm[pairs["i"]] - self._xy_nm[pairs["j"]]
        tree = KDTree(shifts_nm)
        best = tree.query_ball_point(shifts_nm, tolerance_nm, return_length=True).argmax()
        votes = tree.query_ball_point(shifts_nm[best], tolerance_nm)
        shift_nm = np.median(shifts_nm[votes], axis=0)
        xy_px = frame.to_pixels(self._xy_nm + shift_nm)
        in_view = int(((xy_px > 0) & (xy_px < frame.z_pm.shape[::-1])).all(axis=1).sum())
        is_proven = len(votes) >= _LEAST_VOTES or np.hypot(*shift_nm) < _FURTHEST_UNPROVEN_DRIFT * side_nm
        return shift_nm * (is_proven and len(votes) >= min(len(xy_nm), in_view) / 2)

    def _nearest(self, xy_nm: NDArray, sign: NDArray, tolerance_nm: float) -> NDArray:
        """Pair each defect with a known one of its sign, closest pairs first; -1 where there is none."""
        pairs = KDTree(xy_nm).sparse_distance_matrix(KDTree(self._xy_nm), tolerance_nm, output_type="ndarray")
        numbers, taken = np.full(len(xy_nm), -1), set()
        for mine, known, _ in np.sort(pairs, order="v"):
            if numbers[mine] < 0 and known not in taken and sign[mine] == self._sign[known]:
                numbers[mine] = known
                taken.add(known)
        return numbers

    def _kinds_in_run(self, found: Defects, numbers: NDArray) -> NDArray:
        """Give each of a frame's kinds the number that its known members had, or else that of a like kind."""
        in_run: list[int] = []
        for index, kind in enumerate(found.kinds):
            former = self._kind[numbers[(found.kind == index) & (numbers >= 0)]]
            alike = [number for number, other in enumerate(self._kinds) if _are_alike(kind, other)]
            choices = [int(np.bincount(former).argmax())] if len(former) else alike
            in_run.append(next(iter(choices), len(self._kinds)))
            if in_run[-1] not in in_run[:-1]:  # the commonest describes it
                self._kinds[in_run[-1] : in_run[-1] + 1] = [kind]
        return np.array(in_run)[found.kind]


def _are_alike(one: DefectKind, other: DefectKind) -> bool:
    ratios = one.height_pm / other.height_pm, one.extent_nm / other.extent_nm
    return all(1 / _SAME_KIND < ratio < _SAME_KIND for ratio in ratios)
