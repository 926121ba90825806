"""`start-re-manager` with this profile, on loopback, and with no way to stop that abandons the tip."""

import os
import sys
from pathlib import Path

from ._internals import start_re_manager
from ._settings import Settings

# RE Manager's own defaults are every interface, with no password.
_ADDRESSES = {
    "QSERVER_ZMQ_CONTROL_ADDRESS_FOR_SERVER": "tcp://127.0.0.1:60615",
    "QSERVER_ZMQ_INFO_ADDRESS_FOR_SERVER": "tcp://127.0.0.1:60625",
}
_OPTIONS = (
    f"--startup-module={__package__}.startup",
    f"--user-group-permissions={Path(__file__).with_name('user_group_permissions.yaml')}",
    "--existing-plans-devices=existing_plans_and_devices.yaml",
)


def main() -> int | str | None:
    """Run RE Manager, and return what to exit with. The command line's options override ours."""
    try:
        if not {"-h", "--help"} & set(sys.argv):
            Settings.read()
    except ValueError as error:
        return f"{__package__}: {error}"
    for variable, address in _ADDRESSES.items():
        os.environ.setdefault(variable, address)
    sys.argv[1:1] = _OPTIONS
    return start_re_manager()
