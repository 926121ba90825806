"""Point defects: where they are, which are alike, and which are the same in several frames."""

from .find import find_defects
from .result import DefectKind, Defects
from .tracking import defects_table, frame_defects

__all__ = ["DefectKind", "Defects", "defects_table", "find_defects", "frame_defects"]
