"""Judging images of adatoms, molecules and steps, which have no lattice."""

from .compare import FeatureChange, compare_features
from .score import FeatureScore, score_features
from .window import feature_map, find_feature_window

__all__ = [
    "FeatureChange",
    "FeatureScore",
    "compare_features",
    "feature_map",
    "find_feature_window",
    "score_features",
]
