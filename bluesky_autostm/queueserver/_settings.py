"""What the profile reads from the environment."""

from typing import Literal, Self

from pydantic import FilePath, ValidationError
from pydantic_settings import BaseSettings

_PREFIX = "AUTOSTM_"


class Settings(BaseSettings, env_prefix=_PREFIX, env_ignore_empty=True):
    """Each field is a variable, such as AUTOSTM_LIMITS. Instrument, limits and catalog have no default."""

    epics: str | None = None
    nanonis: str | None = None
    limits: FilePath
    catalog: str
    notify: str = ""
    zmq_proxy: str | None = None
    bias_on: Literal["sample", "tip"] = "sample"
    row_order: Literal["as_scanned", "top_first", "bottom_first"] = "top_first"
    backward_mirrored: bool | None = None
    lockin_signal: str = ""

    @classmethod
    def read(cls) -> Self:
        """Read the variables. An error names them, but repeats no value: URLs hold keys."""
        try:
            settings = cls()  # type: ignore[call-arg]
        except ValidationError as error:
            faults = [f"{_PREFIX}{str(fault['loc'][0]).upper()}: {fault['msg']}." for fault in error.errors()]
            raise ValueError(f"{' '.join(faults)} Set that in the environment.") from None
        if (settings.epics is None) == (settings.nanonis is None):
            raise ValueError(
                f"Name one instrument: set either {_PREFIX}EPICS to a PV prefix, "
                f"or {_PREFIX}NANONIS to HOST:PORT."
            )
        return settings
