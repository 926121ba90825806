"""Where in an overview there is room for a frame."""

from .preview import may_have_room
from .squares import Square, find_flat_areas, rank_squares
from .terrain import Terrain, map_terrain

__all__ = ["Square", "Terrain", "find_flat_areas", "map_terrain", "may_have_room", "rank_squares"]
