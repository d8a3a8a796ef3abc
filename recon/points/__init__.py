"""The point field: a cloud of 3D Gaussians."""

from recon.points import self_check as self_check
from recon.points.field import PointField as PointField
from recon.points.gaussians import Gaussians
from recon.points.learner import PointLearner as PointLearner
from recon.points.rasterize import rasterize
from recon.points.settings import PointSettings as PointSettings
from recon.points.staged.rasterization import rasterization

__all__ = ["Gaussians", "rasterization", "rasterize"]
