"""Stored runs as files for other programs."""

from .runs import FORMATS, export_runs
from .single import export_atoms, export_defects, export_frame, export_table

__all__ = ["FORMATS", "export_atoms", "export_defects", "export_frame", "export_runs", "export_table"]
