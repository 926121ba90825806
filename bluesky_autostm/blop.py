"""The microscope and a `Tuner` as a problem for blop's plans."""

from collections.abc import Mapping, Sequence
from typing import Any

from bluesky import plan_stubs as bps
from bluesky import preprocessors as bpp
from bluesky.utils import MsgGenerator

from bluesky_autostm.extras import require
from bluesky_autostm.model import Frame, Trial
from bluesky_autostm.objectives import Objective, make_objective
from bluesky_autostm.optimization import Tuner
from bluesky_autostm.stubs import take_frame
from bluesky_autostm.stubs.search_options import outcome_of
from ophyd_devices.stm import STM

_STREAM = "frames"  # blop keeps `primary` for its own record
_SUGGESTED = {"_id", "bias_mV", "setpoint_pA", "effort"}


def optimization_problem(stm: STM, tuner: Tuner, objective: Any = "score") -> Any:
    """Return the `OptimizationProblem` for blop's plans.

    Each trial is a full frame, recorded in the stream "frames" of blop's run.

    Parameters
    ----------
    stm
        The microscope.
    tuner
        Build it with `allowed=stm.limits.allows`: a suggestion outside the limits ends the run.
    objective
        What to maximize, as in `tune`.

    Returns
    -------
    blop.protocols.OptimizationProblem

    Examples
    --------
    >>> RE(blop.optimize(optimization_problem(stm, tuner), iterations=15))  # doctest: +SKIP
    """
    trials = _Trials(stm, make_objective(objective))
    return require("blop.protocols", "blop").OptimizationProblem(
        optimizer=tuner,
        actuators=[_Renamed(stm.bias, "bias_mV"), _Renamed(stm.setpoint, "setpoint_pA")],
        sensors=[stm],
        acquisition_plan=trials.acquire,
        evaluation_function=trials.evaluate,
    )


class _Renamed:
    """A signal under the name of the tuner's parameter, by which blop looks for what to move."""

    parent = None

    def __init__(self, signal: Any, name: str) -> None:
        self.name, self._signal = name, signal
        self.set, self.stop, self.pause, self.resume = signal.set, signal.stop, signal.pause, signal.resume

    def read(self) -> dict[str, Any]:
        return {self.name: self._signal.read()[self._signal.name]}

    def describe(self) -> dict[str, Any]:
        return {self.name: self._signal.describe()[self._signal.name]}


class _Trials:
    def __init__(self, stm: STM, objective: Objective) -> None:
        self._stm, self._objective = stm, objective
        self._frames: dict[Any, Frame] = {}

    def acquire(
        self, suggestions: Sequence[Mapping[str, Any]], actuators: Any, sensors: Any, md: Any = None
    ) -> MsgGenerator[tuple[Any, ...]]:
        for point in suggestions:
            if further := sorted(point.keys() - _SUGGESTED):
                raise ValueError(f"blop's plans cannot move {further}. Use tune(axes=) to search them.")
            self._stm.limits.check(point["bias_mV"], point["setpoint_pA"])
        yield from bps.prepare(self._stm, wait=True)
        scans = self._scan(suggestions)
        is_baseline = [point["_id"] for point in suggestions] == ["baseline"]  # for which blop opens no run
        yield from bpp.stage_wrapper(bpp.run_wrapper(scans) if is_baseline else scans, [self._stm])
        return tuple(point["_id"] for point in suggestions)

    def evaluate(self, ids: Sequence[Any], suggestions: Any) -> list[dict[str, Any]]:
        return [self._outcome(_id) for _id in ids]

    def _scan(self, suggestions: Sequence[Mapping[str, Any]]) -> MsgGenerator[None]:
        for point in suggestions:
            yield from bps.checkpoint()
            yield from bps.mv(self._stm.junction, (point["bias_mV"], point["setpoint_pA"]))
            self._frames[point["_id"]] = yield from take_frame(self._stm, stream=_STREAM)

    def _outcome(self, _id: Any) -> dict[str, Any]:
        frame = self._frames.pop(_id)
        _, fields = self._objective.evaluate(frame)
        setting: dict[str, Any] = {"bias_mV": frame.bias_mV, "setpoint_pA": frame.setpoint_pA}
        trial = Trial(number=0, role="trial", effort=1.0, microscope_time_s=0.0, **setting, **fields)
        # A tip also changes by chance, and nothing here checks whether the setting was to blame.
        hazard = "" if trial.hazard == "tip_change" else trial.hazard
        outcome = outcome_of(trial) | {"_id": _id, "score": trial.objective, "hazard": hazard}
        return {key: value for key, value in outcome.items() if key not in setting}
