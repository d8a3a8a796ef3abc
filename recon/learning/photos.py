"""The photos that a device keeps, so that a step need not wait for them."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

import torch

from recon.cuda.transfers import upload
from recon.data.read_ahead import ReadAhead
from recon.data.scene import Photo, View
from recon.learning.memory import PHOTO_SHARE, usable_bytes


class DevicePhotos:
    """A GPU keeps photos until they fill their share of it. The others are streamed at each use."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._kept: dict[View, Photo] = {}
        self._ahead = ReadAhead()
        self._room = PHOTO_SHARE * usable_bytes(device) if device.type == "cuda" else 0.0

    def get(self, view: View, upcoming: Iterable[View] = ()) -> Photo:
        """Begins to decode the first few of the `upcoming` views that it does not keep."""
        if view in self._kept:
            return self._kept[view]
        streamed = (other for other in upcoming if other not in self._kept)
        if soon := list(islice(streamed, self._ahead.depth)):
            self._ahead.expect([view, *soon])
        photo = self._ahead.photo(view)
        ignore = None if photo.ignore is None else upload(photo.ignore, self._device)
        photo = replace(photo, pixels=upload(photo.pixels, self._device), ignore=ignore)
        if photo.nbytes <= self._room:
            self._kept[view] = photo
            self._room -= photo.nbytes
        return photo
