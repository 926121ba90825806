"""The worker's namespace: `RE`, `stm`, `catalog` and the plans. Importing it connects to the instrument."""

import signal

from bluesky import RunEngine

from bluesky_autostm import Notifier, catalog_writer, open_catalog, plans
from bluesky_autostm.catalog import last_scan_id
from ophyd_devices.stm import STM, EpicsSTM, Limits, NanonisSTM

from ._plans import queued
from ._settings import Settings


def _connect(settings: Settings) -> STM:
    limits = Limits.from_file(settings.limits)
    device: STM
    if settings.nanonis:
        conventions = settings.model_dump(
            include={"bias_on", "row_order", "backward_mirrored", "lockin_signal"}
        )
        device = NanonisSTM(settings.nanonis, name="stm", limits=limits, **conventions)
    else:
        device = EpicsSTM(str(settings.epics), name="stm", limits=limits)
    device.wait_for_connection()
    return device


# The device passes SIGTERM on once it is safe. The handler that a worker inherits would raise, and not exit.
signal.signal(signal.SIGTERM, signal.SIG_DFL)

_settings = Settings.read()
stm = _connect(_settings)
catalog = open_catalog(_settings.catalog)

RE = RunEngine({"scan_id": last_scan_id(catalog)}, context_managers=[])  # Ctrl-C is not a pause here
if _settings.zmq_proxy:
    from bluesky.callbacks.zmq import Publisher

    RE.subscribe(Publisher(_settings.zmq_proxy))
RE.subscribe(catalog_writer(catalog))

# A client's URL would stay in the queue's history with its password, and be sent this catalog's key.
_fixed = {
    "catalog": catalog,
    "notify": Notifier(_settings.notify.split()) if _settings.notify else None,
    **dict.fromkeys(
        ("optimizer", "budget", "tip_history", "spectra_history", "area_history", "drift")
    ),  # Python objects, which JSON cannot carry
}
tune = queued(plans.tune, **_fixed)
track = queued(plans.track, **_fixed)
condition_tip = queued(plans.condition_tip, **_fixed)
map_spectra = queued(plans.map_spectra, **_fixed)
measure_spectra = queued(plans.measure_spectra, **_fixed)
bias_series = queued(plans.bias_series, **_fixed)
find_area = queued(plans.find_area, **_fixed)
explore = queued(plans.explore, **_fixed)
