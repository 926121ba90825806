"""The settings of the Bias Spectroscopy and Z Spectroscopy modules, and the sweeps that they describe."""

import math
from typing import Any

import numpy as np

from ..physics import SweepPlan
from .module import CURRENT_SIGNAL, SIGNAL_INDEXES_SINCE, Handler
from .spectroscopy import ALL_FLAGS_SINCE, FIXED_PARAMETERS, PARAMETERS, Spectroscopy

_TIMES = ("first_settling_s", "slew", "settling_s", "integration_s", "end_settling_s", "control_s")
_SEGMENTS_V = ((-1.0, -0.1, 19), (-0.1, 0.1, 41), (0.1, 1.0, 19))  # the operator's, which share their ends
_OR = 1  # of the ways to join a second safe condition to the first


class BiasSpectroscopy(Spectroscopy):
    prefix, axis_name = "BiasSpectr", "Bias calc (V)"

    def _own_handlers(self) -> dict[str, Handler]:
        settings, by_hand = self.settings, self.by_hand
        settings.update(
            start_V=-1.0,
            end_V=1.0,
            offset_m=40e-12 if by_hand else 0.0,
            resets_bias=int(not by_hand),
            holds=int(not by_hand),
            uses_other_setpoint=int(by_hand),
            other_setpoint_A=self.current_sign * 800e-12,
            other_settling_s=0.1,
            mode="MLS" if by_hand else "Linear",
        )
        for number in (1, 2):
            settings.update({f"action{number}": 0, f"limit{number}": 0.0, f"side{number}": 0})
            settings[f"signal{number}"] = CURRENT_SIGNAL
        names = "S" * (2 + (self.release < SIGNAL_INDEXES_SINCE))
        handlers = {
            "PropsSet": settings.setter(
                save_all="tri",
                sweeps="count",
                backward="tri",
                points="count",
                offset_m="f32",
                autosave="tri",
                dialog="tri",
            ),
            "PropsGet": Handler("", "HiHi" + names + "HH" * (self.release >= ALL_FLAGS_SINCE), self._props),
            **settings.commands("AdvProps", resets_bias="tri", holds="tri", final_z="tri", runs_lockin="tri"),
            **settings.commands("Limits", start_V="f32", end_V="f32"),
            **settings.commands("Timing", **dict.fromkeys(("averaging_s", "offset_m", *_TIMES), "f32")),
            **settings.commands(
                "AltZCtrl", uses_other_setpoint="tri", other_setpoint_A="f32", other_settling_s="f32"
            ),
            **settings.commands("MLSMode", mode="text"),
        }
        if self.release >= ALL_FLAGS_SINCE:
            for n, action in ((1, "choice"), (2, "index")):
                kinds = {
                    f"action{n}": action,
                    f"limit{n}": "threshold",
                    f"signal{n}": "index",
                    f"side{n}": "side",
                }
                handlers |= settings.commands(f"SafeCond{n}", **kinds)
        return handlers

    def _props(self) -> tuple[Any, ...]:
        settings = self.settings
        channels = [self.names] if self.release < SIGNAL_INDEXES_SINCE else []
        flags = [settings["autosave"], settings["dialog"]] if self.release >= ALL_FLAGS_SINCE else []
        counts = (settings[name] for name in ("save_all", "sweeps", "backward", "points"))
        return *counts, *channels, PARAMETERS, FIXED_PARAMETERS, *flags

    def _plan(self, **shared: Any) -> SweepPlan:
        settings, scope, output_mV = self.settings, self.instrument.microscope, self.output_mV
        shared["offset_pm"] += 1e12 * settings["offset_m"]
        if settings["uses_other_setpoint"] and scope.feedback:  # the loop takes z there before it opens
            ratio = scope.setpoint_pA / max(1e12 * abs(settings["other_setpoint_A"]), 1e-3)
            shared["offset_pm"] += 1e3 * math.log(ratio) / scope.junction.decay_per_nm
            shared["settle_s"] += settings["other_settling_s"] / 2
        segments_V = _SEGMENTS_V if settings["mode"] == "MLS" else ()
        volts = sorted({round(one, 9) for segment in segments_V for one in np.linspace(*segment).tolist()})
        watched = (1, 2)[: 1 + (settings["action2"] == _OR)] if settings["action1"] else ()
        return SweepPlan(
            span=(output_mV(settings["start_V"]), output_mV(settings["end_V"])),
            values=tuple(map(output_mV, volts)),
            holds_z=bool(settings["holds"]),
            restores_bias=bool(settings["resets_bias"]),
            slew_mV_per_s=1e3 * settings["slew"],
            guard_pA=self._guard_pA(
                *((settings[f"limit{n}"], settings[f"signal{n}"], settings[f"side{n}"]) for n in watched)
            ),
            **shared,
        )


class ZSpectroscopy(Spectroscopy):
    prefix, axis_name = "ZSpectr", "Z rel (m)"

    def _own_handlers(self) -> dict[str, Handler]:
        settings = self.settings
        settings.update(
            offset_m=100e-12 if self.by_hand else 0.0,
            distance_m=100e-12,
            pause_s=0.0,
            resets_z=1,
            retracts=0,
            limit=0.0,
            signal=CURRENT_SIGNAL,
            side=0,
        )
        has_flags = self.release >= ALL_FLAGS_SINCE
        last = ("sweeps", "autosave", "dialog", "save_all") if has_flags else ("sweeps", "save_all")

        def props() -> tuple[Any, ...]:
            return (
                settings["backward"],
                settings["points"],
                PARAMETERS,
                FIXED_PARAMETERS,
                *map(settings.get, last),
            )

        return {
            "PropsSet": settings.setter(
                backward="tri",
                points="count",
                sweeps="short_count",
                autosave="tri",
                dialog="tri",
                save_all="tri",
            ),
            "PropsGet": Handler("", "HiSS" + "H" * len(last), props),
            **settings.commands("Range", offset_m="f32", distance_m="f32"),
            **settings.commands("Timing", **dict.fromkeys(("averaging_s", *_TIMES), "f32")),
            **settings.commands("AdvProps", pause_s="f32", final_z="tri", runs_lockin="tri", resets_z="tri"),
            **settings.commands("Retract", retracts="tri", limit="threshold", signal="index", side="side"),
        }

    def _plan(self, **shared: Any) -> SweepPlan:
        settings, away = self.settings, 1 if "z_distance_retracts" in self.quirks else -1
        start_pm = 1e12 * settings["offset_m"]
        conditions = [(settings["limit"], settings["signal"], settings["side"])] * settings["retracts"]
        return SweepPlan(
            swept="height_pm",
            span=(start_pm, start_pm + away * 1e12 * settings["distance_m"]),
            guard_pA=self._guard_pA(*conditions),
            **shared,
        )
