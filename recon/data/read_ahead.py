"""Decodes photos on other threads before they are needed."""

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

from recon.data.parallel import reading_threads
from recon.data.scene import Photo, View


class ReadAhead:
    """Its threads end when it is dropped, with at most `depth` photos still to decode."""

    def __init__(self) -> None:
        self._pool, self.depth = ThreadPoolExecutor(reading_threads()), 2 * reading_threads()
        self._photos: dict[View, Future[Photo]] = {}

    def expect(self, views: Iterable[View]) -> None:
        """Holds the photos of these views, and no others. Each call starts on up to `depth` more."""
        wanted = dict.fromkeys(views)
        self._photos = {view: photo for view, photo in self._photos.items() if view in wanted}
        unfinished = sum(not photo.done() for photo in self._photos.values())
        missing = [view for view in wanted if view not in self._photos]
        for view in islice(missing, self.depth - unfinished):
            self._photos[view] = self._pool.submit(view.photo)

    def photo(self, view: View) -> Photo:
        """As `view.photo()`, whether or not it was expected."""
        return self._photos[view].result() if view in self._photos else view.photo()
