"""The vendor's own client, `nanonis-spm`, as the judge of both our ends."""

import socket
import struct
from contextlib import contextmanager

import numpy as np
import pytest
from nanonis_spm import Nanonis

from ophyd_devices.stm import ScanSettings
from ophyd_devices.stm.nanonis import commands
from ophyd_devices.stm.nanonis.client import Client
from ophyd_devices.stm.nanonis.protocol import encode_request

from .test_protocol import TABLE

ARGUMENTS = {
    "Bias.Set": (-0.123,),
    "Bias.Pulse": (1, 0.05, 3.5, 1, 2),
    "ZCtrl.SetpntSet": (1.5e-10,),
    "ZCtrl.OnOffSet": (1,),
    "ZCtrl.GainSet": (1e-11, 2e-4, 5e-8),
    "ZCtrl.TipLiftSet": (1e-10,),
    "ZCtrl.Withdraw": (1, 5000),
    "Scan.FrameSet": (1e-9, -2e-9, 3e-9, 4e-9, 30.0),
    "Scan.BufferSet": ([0, 30], 64, 48),
    "Scan.SpeedSet": (2e-8, 4e-8, 0.15, 0.075, 1, 2.0),
    "Scan.Action": (2, 1),
    "Scan.WaitEndOfScan": (250,),
    "Scan.FrameDataGrab": (30, 1),
    "Signals.RangeGet": (7,),
    "ZCtrl.ZPosSet": (2e-8,),
    "FolMe.XYPosGet": (1,),
    "FolMe.XYPosSet": (1e-9, -2e-9, 1),
    "FolMe.SpeedSet": (5e-8, 1),
    "AtomTrack.StatusGet": (1,),
    "AtomTrack.CtrlSet": (1, 0),
    **{f"{module}.Start": (1, "name") for module in ("BiasSpectr", "ZSpectr")},
    **{f"{module}.ChsSet": ([0, 86],) for module in ("BiasSpectr", "ZSpectr")},
    "BiasSpectr.PropsSet": (0, 3, 1, 201, 1e-10, 0, 2),
    "BiasSpectr.AdvPropsSet": (1, 2, 0, 1),
    "BiasSpectr.LimitsSet": (-0.5, 0.25),
    "BiasSpectr.TimingSet": (0.1, 1e-10, 0.2, 1.0, 0.003, 0.004, 0.5, 0.6),
    "BiasSpectr.AltZCtrlSet": (2, 1e-10, 0.1),
    "BiasSpectr.MLSModeSet": ("Linear",),
    "ZSpectr.PropsSet": (1, 61, 3, 0, 2, 0),
    "ZSpectr.AdvPropsSet": (0.1, 1, 2, 1),
    "ZSpectr.RangeSet": (1e-10, -3e-10),
    "ZSpectr.TimingSet": (0.1, 0.2, 1e-7, 0.003, 0.004, 0.5, 0.6),
    **{command.name: (1,) for command in TABLE if command.name.startswith("LockIn.")},
    **{f"LockIn.{name}Set": (1, 24) for name in ("ModSignal", "DemodSignal", "DemodHarmonic")},
    **{f"LockIn.{name}Set": (1, 0) for name in ("ModOnOff", "DemodRTSignals")},
    "LockIn.ModAmpSet": (1, 0.01),
    "LockIn.DemodLPFilterSet": (1, 2, 50.0),
}
# The vendor's client has dropped the first, which only old releases have, and lacks the safe conditions.
NOT_THE_VENDORS = (
    commands.SLOTS_GET,
    *(each for each in TABLE if "SafeCond" in each.name),
    commands.SIM_CLOCK_GET,
    commands.SIM_DWELL,
)
SHARED = [command for command in TABLE if command not in NOT_THE_VENDORS]


class Sent(Exception):
    pass


class Tap:
    def send(self, request):
        raise Sent(bytes(request))


def vendor_request(name, *arguments, **keywords):
    with pytest.raises(Sent) as sent:
        copies = [list(item) if isinstance(item, list) else item for item in arguments]  # it edits lists
        getattr(Nanonis(Tap()), name.replace(".", "_"))(*copies, **keywords)
    return sent.value.args[0]


@contextmanager
def vendor_client(server):
    with socket.create_connection((server.host, server.ports[-1]), timeout=30) as connection:
        yield Nanonis(Whole(connection))


class Whole:
    """The vendor's client needs whole reads, and then makes a thousand reads of nothing."""

    def __init__(self, connection):
        self.send, self.recv = connection.sendall, connection.makefile("rb").read

    def settimeout(self, _):
        pass


@pytest.mark.parametrize("command", SHARED, ids=lambda command: command.name)
def test_requests_are_the_vendors_byte_for_byte(command):
    arguments = ARGUMENTS.get(command.name, ())
    assert encode_request(command, arguments) == vendor_request(command.name, *arguments)


def test_scan_properties_differ_only_in_the_size_of_the_module_list():
    latest, middle, oldest = commands.PROPS_SET_SINCE_RELEASE.values()
    bare = (2, 1, 3, "series", "comment", [], 0)
    theirs = vendor_request("Scan.PropsSet", *bare)
    assert encode_request(latest, bare) == theirs
    # Older releases end sooner.
    assert encode_request(middle, bare[:6])[40:] == theirs[40:-4]
    assert encode_request(oldest, bare[:5])[40:] == theirs[40:-12]

    # The manual asks for the list's size in bytes; the vendor's client sends four times its length.
    listed = (*bare[:5], ["Bias", "Scan"], 0)
    ours, theirs = encode_request(latest, listed), vendor_request("Scan.PropsSet", *listed)
    assert ours.replace(b"comment" + struct.pack(">i", 16), b"comment" + struct.pack(">i", 8)) == theirs


def test_the_back_end_means_what_the_vendors_argument_names_say(bench):
    b = bench()
    backend = b.stm().backend
    backend.set_bias(500)
    backend.set_setpoint(52)
    backend.set_gain(50)
    backend.set_scan(ScanSettings(4, 2, 7, 9, 30, 64, 16, 20))
    backend.pulse(-3000, 0.05)
    backend.start_scan()
    backend.stop_scan()
    backend.set_feedback(False)
    backend.withdraw()
    expected = [
        vendor_request("Bias.Set", Bias_value_V=0.5),
        vendor_request("ZCtrl.SetpntSet", 52e-12),
        vendor_request("ZCtrl.GainSet", P_gain=1e-11, Time_constant_s=2e-4, I_gain=5e-8),
        vendor_request(
            "Scan.FrameSet", Center_X_m=7e-9, Center_Y_m=-9e-9, Width_m=4e-9, Height_m=2e-9, Angle_deg=30
        ),
        vendor_request("Scan.BufferSet", Channel_indexes=[0, 30], Pixels=64, Lines=16),
        vendor_request("Scan.SpeedSet", 2e-8, 2e-8, 0.2, 0.2, Keep_parameter_constant=0, Speed_ratio=1),
        vendor_request("Bias.Pulse", 1, 0.05, -3, Z_Controller_on_hold=1, Pulse_absolute_relative=2),
        vendor_request("Scan.Action", Scan_action=0, Scan_direction=0),
        vendor_request("Scan.Action", Scan_action=1, Scan_direction=0),
        vendor_request("ZCtrl.OnOffSet", 0),
        vendor_request("ZCtrl.Withdraw", Wait_until_finished=0, Timeout_ms=5000),
    ]
    writes = [(name, body) for name, body in b.requests if not name.endswith(("Get", "Grab"))]
    assert writes == [(request[:32].rstrip(b"\0").decode(), request[40:]) for request in expected]


UNCOMPARED = (
    *(commands.VERSION_GET, commands.PROPS_GET, commands.SWEEP_STATUS_GET),  # its decoder cannot read these
    *(commands.SWEEP_PROPS_GET, commands.Z_SWEEP_PROPS_GET),  # it expects an older release's
    *(commands.CURRENT_GET, commands.SWEEP_START, commands.Z_SWEEP_START),  # noisy
)


def test_both_clients_read_the_same_values_from_our_server(bench):
    b = bench("atom_tracking")
    client = Client(b.server.host, b.server.ports[0])
    b.instrument.start_scan()
    with vendor_client(b.server) as vendor:
        for command in (command for command in SHARED if command.returns and command not in UNCOMPARED):
            arguments = ARGUMENTS.get(command.name, ())
            error, _, theirs = getattr(vendor, command.name.replace(".", "_"))(*arguments)
            theirs = iter(theirs)
            for kind, ours in zip(command.returns.split(), client.call(command, *arguments), strict=True):
                for _ in range({"str": 1, "i32[]": 1, "str[]": 2, "f32[][]": 2}.get(kind, 0)):
                    next(theirs)  # it returns sizes as values
                value = next(theirs)
                assert kind == "tail" or np.array_equal(np.ravel(ours), np.ravel(value)), command.name
            assert not error
    client.close()


def test_the_vendors_client_takes_a_scan_from_our_server(bench):
    b = bench(speedup=50)
    with vendor_client(b.server) as vendor:
        z_channel = vendor.Signals_NamesGet()[2][2].index("Z (m)")
        vendor.Scan_FrameSet(1e-9, 2e-9, 4e-9, 2e-9, 0)
        vendor.Scan_BufferSet([z_channel], 60, 24)
        vendor.Scan_SpeedSet(1e-7, 1e-7, 0.04, 0.04, 1, 1)
        vendor.Scan_PropsSet(2, 2, 1, "vendor", "", ["Bias"], 0)
        vendor.Scan_Action(0, 0)
        timed_out, _, file = vendor.Scan_WaitEndOfScan(30_000)[2]
        _, name, rows, columns, z_m, upward = vendor.Scan_FrameDataGrab(z_channel, 1)[2]
    assert (timed_out, file, name, rows, columns, upward) == (
        0,
        r"C:\Simulated\vendor001.sxm",
        "Z (m)",
        24,
        64,
        0,
    )
    frame = b.instrument.frame()
    assert (frame.size_nm, frame.raster.center_y_nm, frame.raster.speed_nm_per_s) == ((4, 2), -2, 100)
    np.testing.assert_allclose(1e12 * z_m, frame.z_pm, rtol=1e-6)
