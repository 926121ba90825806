"""The plans as a queue offers them: JSON arguments, checked as an item is added."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

from bluesky.utils import MsgGenerator
from bluesky_queueserver import parameter_annotation_decorator

from bluesky_autostm.model import Result
from bluesky_autostm.views.words import headline

Plan = Callable[..., MsgGenerator[Result]]

_POLICIES = ["auto", "ei_ucb", "pi_ucb", "beta_annealing"]  # any other goes as a mapping, with its "name"
_RANGE = {"annotation": "tuple[float, float] | None"}
_PARAMETERS: dict[str, dict[str, Any]] = {
    "stm": {"annotation": "Microscope", "devices": {"Microscope": ["stm"]}},
    "bias_mV": _RANGE,
    "setpoint_pA": _RANGE | {"min": 0.001},
    "policy": {"annotation": f"typing.Literal{_POLICIES} | dict | None"},
    "objective": {"annotation": "typing.Literal['score', 'bragg_pm', 'features'] | None"},
    "start": {"annotation": "dict[typing.Literal['bias_mV', 'setpoint_pA', 'speed', 'gain'], float] | None"},
    "axes": {"annotation": "dict[typing.Literal['speed', 'gain'], tuple[float, float]] | None"},
    "detectors": {"annotation": "list[__READABLE__]"},
    "conditioning": {"annotation": "bool | dict"},
    "resume": {"annotation": "str | int | None"},
    "sweep": {"annotation": "dict | None"},
    "at": {"annotation": "typing.Literal['defects'] | list | dict | None"},
    "map_pixels": {"annotation": "int | tuple[int, int] | None"},
    "overview_nm": {"min": 1},
    "max_blocked": {"min": 0, "max": 0.99},
    "per_kind": {"annotation": "int | dict[str, int] | None"},
    **{
        name: {"min": 1}
        for name in ("budget_s", "duration_s", "frames", "max_trials", "max_overviews", "goal")
    },
}
_OWN_PARAMETERS: dict[str, dict[str, dict[str, Any]]] = {  # where a plan means something else by a name
    "map_spectra": {
        "pixels": {"annotation": "tuple[int, int] | int | None"},
        "quantity": {"annotation": "typing.Literal['gap_mV', 'peak_mV', 'peak_nS'] | float | None"},
        "goal": {"annotation": "typing.Literal['map', 'maximum'] | None"},
        "max_spectra": {"min": 1},
    },
    "bias_series": {
        "bias_mV": {"annotation": "list[float] | None"},
        "setpoint_pA": {"annotation": "float | list[float] | None", "min": 0.001},
    },
}


def queued(plan: Plan, **fixed: Any) -> Plan:
    """Return `plan` with the `fixed` arguments, those of them that it takes, out of a client's reach.

    A run that ends without success fails its item, so that the queue does not go on with a bad tip.
    """
    signature = inspect.signature(plan)
    own = {name: value for name, value in fixed.items() if name in signature.parameters}
    offered = {name: parameter for name, parameter in signature.parameters.items() if name not in own}

    @wraps(plan)
    def item(*args: Any, **kwargs: Any) -> MsgGenerator[Result]:
        result = yield from plan(*args, **kwargs, **own)
        if result.outcome != "success":
            raise RuntimeError(f"{headline(result)}: {result.reason}")
        return result

    item.__signature__ = signature.replace(parameters=list(offered.values()))  # type: ignore[attr-defined]
    described = {name: _PARAMETERS[name] for name in offered if name in _PARAMETERS}
    described |= _OWN_PARAMETERS.get(plan.__name__, {})
    return parameter_annotation_decorator({"parameters": described})(item)
