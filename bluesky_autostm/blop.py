"""The microscope and a `Tuner` as a problem for blop's plans."""

from collections.abc import Mapping, Sequence
from typing import Any

from bluesky import plan_stubs as bps
from bluesky import preprocessors as bpp
from bluesky.utils import MsgGenerator

from bluesky_autostm.analysis.frames import Assessor
from bluesky_autostm.extras import require
from bluesky_autostm.model import Frame
from bluesky_autostm.optimization import Tuner
from ophyd_devices.stm import STM

_STREAM = "frames"  # blop keeps `primary` for its own record
_SUGGESTED = {"_id", "bias_mV", "setpoint_pA", "effort"}


def optimization_problem(stm: STM, tuner: Tuner) -> Any:
    """Return the `OptimizationProblem` for blop's `optimize` or `optimize_in_run`.

    Each trial is a full frame, recorded in the stream "frames" of blop's run. Build the tuner with
    `allowed=stm.limits.allows`: a suggestion outside the limits ends the run before anything moves.
    """
    trials = _Trials(stm)
    return require("blop.protocols", "blop").OptimizationProblem(
        optimizer=tuner,
        actuators=[stm.junction],
        sensors=[stm],
        acquisition_plan=trials.acquire,
        evaluation_function=trials.evaluate,
    )


class _Trials:
    def __init__(self, stm: STM) -> None:
        self._stm = stm
        self._readings: dict[int, Mapping[str, Any]] = {}
        self._assessor = Assessor()

    def acquire(
        self, suggestions: Sequence[Mapping[str, Any]], actuators: Any, sensors: Any, md: Any = None
    ) -> MsgGenerator[tuple[int, ...]]:
        for point in suggestions:
            if further := sorted(point.keys() - _SUGGESTED):
                raise ValueError(f"blop's plans cannot move {further}. Use tune(axes=) to search them.")
            self._stm.limits.check(point["bias_mV"], point["setpoint_pA"])
        self._stm.preflight()
        yield from bpp.stage_wrapper(self._scan(suggestions), [self._stm])
        return tuple(point["_id"] for point in suggestions)

    def evaluate(self, ids: Sequence[int], suggestions: Any) -> list[dict[str, Any]]:
        return [self._outcome(_id) for _id in ids]

    def _scan(self, suggestions: Sequence[Mapping[str, Any]]) -> MsgGenerator[None]:
        for point in suggestions:
            yield from bps.checkpoint()
            yield from bps.mv(self._stm.junction, (point["bias_mV"], point["setpoint_pA"]))
            self._readings[point["_id"]] = yield from bps.trigger_and_read([self._stm], name=_STREAM)

    def _outcome(self, _id: int) -> dict[str, Any]:
        frame = Frame.from_data({key: reading["value"] for key, reading in self._readings.pop(_id).items()})
        assert frame
        quality = self._assessor.assess(frame)
        unstable = any(finding.kind == "unstable" for finding in quality.findings)
        return {
            "_id": _id,
            "score": quality.score,
            "score_sd": quality.score_sd,
            "has_lattice": quality.has_lattice,
            "hazard": "unstable" if unstable else "",
            "effort": 1.0,
        }
