"""IOCs with none of the PVs for spectra, or with just the fixed group and manners of their own."""

import re
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from bluesky_autostm.model import ZSweep
from ophyd_devices.stm import EpicsSTM, FrameMode, Limits, NotOffered, SpectrumLost, check_epics
from sim_ioc import simulated_ioc
from tests.device.helpers import WAIT_S
from tests.device.test_sweeps import SWEEP, take

SETTINGS = ("Sweep:From", "Sweep:To", "Sweep:Points", "Sweep:PointTime")


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def serve(spectra, **options):
            ioc = stack.enter_context(simulated_ioc(limits=Limits(), spectra=spectra, **options))
            ioc.instrument.raster = replace(ioc.instrument.raster, pixels=16, lines=8)
            stack.callback(lambda: ioc.instrument.violations and pytest.fail(str(ioc.instrument.violations)))
            stack.callback((stm := EpicsSTM(ioc.prefix, name="stm")).destroy)
            return ioc, stm

        yield serve


def settings(stm):
    return [record.value for record in stm.backend._link.read(SETTINGS).values()]


def test_an_ioc_without_them_takes_frames_and_says_what_it_lacks(serve):
    ioc, stm = serve("none")
    stm.trigger().wait(WAIT_S)
    assert not stm.abilities.get().sweep
    with pytest.raises(NotOffered, match=r"cannot sweep the bias.*SIM:STM:Sweep:Start"):
        stm.sweep.set(SWEEP)
    with pytest.raises(NotOffered, match="SIM:STM:Position:X, SIM:STM:Position:Y"):
        stm.position.set((0, 0))
    (warning,) = (finding for finding in check_epics(ioc.prefix) if finding.level != "ok")
    assert (warning.level, "SIM:STM:Sweep:CurrentBack" in warning.message) == ("warning", True)


def test_the_fixed_group_does_all_but_the_lock_in_and_heights_on_a_slow_link(serve):
    ioc, stm = serve("fixed", lab="slow-link")
    before = settings(stm)
    stm.stage()
    stm.position.put((2, 1))
    assert np.isfinite(take(stm.sweep, replace(SWEEP, repeats=2)).current_pA).all()
    assert (ioc.instrument.status().sweep_count, settings(stm) == before) == (2, False)
    for part, value in [
        (stm.sweep, replace(SWEEP, lockin_mV=5)),
        (stm.z_sweep, ZSweep()),
        (stm.frame, FrameMode(lockin_mV=5)),
    ]:
        with pytest.raises(NotOffered):
            part.check_value(value)
    stm.lift.put(True)
    assert ioc.instrument.status().withdrawn
    stm.lift.put(False)
    stm.unstage()
    assert (stm.safe_state.left_as, settings(stm)) == ("510 mV and 50 pA, feedback on", before)


def test_curves_in_another_order_or_of_the_other_sign_come_out_alike_and_zeros_are_no_data(serve):
    ioc, stm = serve("fixed")
    spectrum = ioc.instrument.spectrum
    edits = [lambda name, curve: curve[::-1] * (1 if name == "axis" else -1)]

    class Edited:
        def __getattr__(self, name):
            value = getattr(spectrum(), name)
            return value if name == "plan" else edits[-1](name, value)

    ioc.instrument.spectrum = Edited
    np.testing.assert_array_equal(take(stm.sweep).current_pA, spectrum().current_pA)

    edits.append(lambda name, curve: np.nan_to_num(curve))
    ioc.instrument.inject("partial_frame", 0.8, during="sweep")
    with pytest.raises(SpectrumLost, match="ends in zeros"):
        take(stm.sweep)


def test_the_operators_settings_outlive_a_killed_program_and_a_newer_choice_stays(serve):
    ioc, stm = serve("fixed")
    before = settings(stm)
    stm.stage()
    take(stm.sweep, replace(SWEEP, bias_mV=(-100, 100)))
    stm.backend._link.write("Sweep:To", 777.0)
    successor = type(stm.backend)(ioc.prefix)  # which knows only what is on disk
    successor.hand_back_options()
    successor.close()
    assert settings(stm) == [before[0], 777, *before[2:]]


def test_the_manuals_example_takes_a_spectrum():
    page, names = (Path(__file__).parents[2] / "docs/reference/spectroscopy.md").read_text(), {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    names["stm"].destroy()
    assert names["current_pA"][[0, -1]] == pytest.approx((-49, 49), rel=0.5)
