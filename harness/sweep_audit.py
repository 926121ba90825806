"""Holds a run's spectra, and what it leaves behind, to the simulator's own record of its sweeps."""

from typing import Any

import numpy as np

from bluesky_autostm import StoredRun
from bluesky_autostm.model import VERDICTS, Spectrum, ZSpectrum, spectra_stream
from harness.bench import Bench
from harness.mishaps import Verdict


class SweepAudit:
    """Make one before the run, and subscribe it."""

    def __init__(self, rig: Bench) -> None:
        self._rig, self._truths, self._emitted = rig, [], []
        self._operators = rig.spectroscopy_settings()
        start = rig.instrument.start_sweep

        def recording(*args: Any, **kwargs: Any) -> None:
            start(*args, **kwargs)
            self._truths.append(rig.instrument._spectrum)  # it goes on filling

        rig.instrument.start_sweep = recording

    def __call__(self, name: str, doc: Any) -> None:
        if name == "event" and (
            spectrum := Spectrum.from_data(doc["data"]) or ZSpectrum.from_data(doc["data"])
        ):
            self._emitted.append(spectrum)

    def failures(self, verdict: Verdict, promised: int, catalog: Any) -> list[str]:
        """`promised` is the number of spectra that the plan claims to have taken."""
        rig, struck = self._rig, set(verdict.struck)
        verdict.spectra = taken = len({spectrum.time_s for spectrum in self._emitted})
        failures = [
            f"the spectrum of {each.time_s} s was never swept"
            for each in self._emitted
            if not self._is_true(each)
        ]
        if taken < promised:
            failures.append(f"{taken} spectra were emitted for {promised}")
        if rig.scope.crashes > verdict.struck.count("crash"):
            failures.append("the tip crashed")
        now, told = rig.instrument.status(), rig.stm.safe_state
        if "withdrawn_by_hand" in struck and not now.withdrawn:
            failures.append("a tip that was withdrawn by hand was brought back")
        if told and told.confirmed:
            if now.sweeping or not rig.stm.limits.allows(rig.scope.bias_mV, rig.scope.setpoint_pA):
                failures.append(f"a sweep or its bias was left behind without a word: {now}")
            if (settings := rig.spectroscopy_settings()) != self._operators:
                failures.append(f"the operator's settings are left as {settings}")
        return failures + self._lost(catalog)

    def _lost(self, catalog: Any) -> list[str]:
        """Each verdict must name a spectrum of its own, and each bias spectrum must be stored as emitted."""
        streams = self._rig.run.streams
        judged = {
            row["number"]: (row["stream"], row["index"]) for row in streams[VERDICTS] if row["index"] >= 0
        }
        times_s = {
            streams[name][at]["stm_sweep_time_s"] for name, at in judged.values() if at < len(streams[name])
        }
        if len(times_s) != len(judged):
            return [f"{len(judged)} verdicts name {len(times_s)} spectra"]
        emitted = {each.time_s: each.current_pA for each in self._emitted if isinstance(each, Spectrum)}
        if catalog is None or not emitted:
            return []
        run = StoredRun(catalog[self._rig.run.metadata["uid"]])
        dataset = run.spectra(spectra_stream(len(next(iter(emitted.values())))))
        stored = dict(zip(dataset["time_s"].values, dataset["current_pA"].values, strict=True))
        return [
            f"the spectrum of {time_s} s is not stored"
            for time_s, current_pA in emitted.items()
            if not np.allclose(stored.get(time_s, np.nan), current_pA)
        ]

    def _is_true(self, spectrum: Spectrum | ZSpectrum) -> bool:
        """Whether it is the mean of successive whole sweeps."""
        repeats = int(spectrum.repeats)
        for last in range(repeats, len(self._truths) + 1):
            sweeps = self._truths[last - repeats : last]
            if all(each.current_pA.shape == spectrum.current_pA.shape for each in sweeps):
                mean_pA = np.mean([(each.current_pA, each.current_back_pA) for each in sweeps], axis=0)
                if np.allclose(
                    (spectrum.current_pA, spectrum.current_back_pA), mean_pA, rtol=1e-4, atol=1e-3
                ):
                    return True
        return False
