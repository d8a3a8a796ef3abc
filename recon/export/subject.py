"""Finds the subject of an asset."""

from collections.abc import Sequence
from functools import partial

from recon.export.asset import Asset
from recon.export.ground import find_ground
from recon.export.pictures import progress
from recon.subject.cutting import Cutter
from recon.subject.picture import Picture
from recon.subject.pieces import Place
from recon.subject.search import VIEWS, find_subject


def subject_cutter(asset: Asset, keep: Sequence[Place] = (), remove: Sequence[Place] = ()) -> Cutter:
    """Raises `InputError` if there is no subject.

    The objects at `keep` take the place of what the cameras point at, and those at `remove` are left out.
    """
    cameras = asset.sample(VIEWS)
    pictures = [Picture.rendered(asset.field, c, asset.background) for c in progress(cameras, "Rendering")]
    find_plane = partial(find_ground, cameras=asset.all_cameras(), up=asset.up)
    return Cutter(
        asset.field, find_subject(asset.field, pictures, find_plane, keep, remove), asset.background
    )
