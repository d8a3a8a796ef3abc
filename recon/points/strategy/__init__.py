"""What happens to the Gaussians between steps. docs/strategies.md says how to write a strategy."""

from recon.points.cloud import Cloud
from recon.points.context import Context
from recon.points.gaussians import rotation_matrices
from recon.points.statistics import ScreenSplats, Statistics
from recon.points.strategy.base import Strategy
from recon.points.strategy.default import DefaultStrategy
from recon.points.strategy.ops import duplicate, remove, reset_moments, reset_opacity, split
from recon.points.strategy.published import PublishedStrategy

__all__ = [
    "Cloud",
    "Context",
    "DefaultStrategy",
    "PublishedStrategy",
    "ScreenSplats",
    "Statistics",
    "Strategy",
    "duplicate",
    "remove",
    "reset_moments",
    "reset_opacity",
    "rotation_matrices",
    "split",
]
