"""The Follow Me and Atom Tracking modules, which move the idle tip."""

from ..instrument import Instrument
from .module import Handler, Module
from .settings import Settings

_STOPPED_EVERY = 5  # moves


class Position(Module):
    """The controller's y points up, and the physics' y down."""

    def __init__(self, instrument: Instrument, quirks: frozenset[str]) -> None:
        super().__init__(instrument, quirks)
        self.settings = Settings(speed_m_per_s=instrument.move_speed_nm_per_s / 1e9, is_custom=0)
        self.tracking = [int("atom_tracking" in quirks)] * 2 + [0]  # modulation, controller, drift
        self._moves = 0

    def handlers(self) -> dict[str, Handler]:
        return {
            "FolMe.XYPosSet": Handler("ddI", "", self._move),
            "FolMe.XYPosGet": Handler("I", "dd", self._place_m),
            "FolMe.Stop": Handler("", "", self.instrument.stop_move),
            **self.settings.commands("FolMe.Speed", speed_m_per_s="f32", is_custom="u32"),
            "AtomTrack.StatusGet": Handler("H", "H", lambda part: (self.tracking[self._tracked(part)],)),
            "AtomTrack.CtrlSet": Handler("HH", "", self._track),
        }

    def _place_m(self, _waits_for_sample: int = 0) -> tuple[float, float]:
        now = self.instrument.status()
        return now.x_nm / 1e9, (0.0 - now.y_nm) / 1e9

    def _move(self, x_m: float, y_m: float, wait: int) -> None:
        instrument, settings = self.instrument, self.settings
        speed_nm_per_s = (
            1e9 * settings["speed_m_per_s"] if settings["is_custom"] else instrument.raster.speed_nm_per_s
        )
        if not speed_nm_per_s > 0:
            raise ValueError("The Follow Me speed must be above 0.")
        self._moves += 1
        if "stopped_moves" in self.quirks and self._moves % _STOPPED_EVERY == 0:
            from_x_m, from_y_m = self._place_m()
            x_m, y_m = (from_x_m + x_m) / 2, (from_y_m + y_m) / 2
        instrument.move_speed_nm_per_s = speed_nm_per_s
        instrument.move_tip(1e9 * x_m, -1e9 * y_m, wait=bool(wait))

    def _tracked(self, part: int) -> int:
        if "atom_tracking" not in self.quirks:
            raise ValueError("Cannot access the Atom Tracking module.")
        if part >= len(self.tracking):
            raise ValueError("Atom tracking has the controls 0, 1 and 2.")
        return part

    def _track(self, part: int, on: int) -> None:
        self.tracking[self._tracked(part)] = int(bool(on))
