"""What the gate needs of each kind of measurement."""

from collections.abc import Mapping
from typing import Any, Protocol

from .backend import State


class Measurement(Protocol):
    """One kind of measurement, such as frames. The gate changes, stops and restores all kinds alike."""

    name: str  # for messages
    fields: tuple[str, ...]  # of its settings
    free_in_pause: tuple[str, ...]  # those that the operator may change during a pause
    hands_back_in_pause: bool  # and not only at the end of a run

    def settings(self) -> dict[str, Any]:
        """Read the settings afresh."""

    def check(self, state: State, present: Mapping[str, Any], changes: Mapping[str, Any]) -> None:
        """Raise unless the changes are allowed."""

    def configure(self, present: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
        """Write the changes, and return the settings as the controller took them."""

    def stop(self) -> None:
        """End a measurement that this device started."""

    def hand_back(self) -> None:
        """Restore the controller's own options."""
