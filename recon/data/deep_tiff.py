"""TIFFs that Pillow has no mode for, such as a raw converter's float RGB."""

from typing import IO

import numpy as np
from PIL import ExifTags, ImageFile

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


class DeepTiff(ImageFile.ImageFile):
    """The header, as Pillow gives any other image's. The pixels come from `values`."""

    format = "deep TIFF"
    fp: IO[bytes]

    def _open(self) -> None:
        import tifffile

        self._page = page = tifffile.TiffFile(self.fp).pages.first
        is_grey_or_rgb = page.photometric in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB)
        if not is_grey_or_rgb or page.samplesperpixel > 4 or page.imagedepth > 1 or page.dtype is None:
            raise NotImplementedError("is a TIFF of another kind than grey, RGB or RGBA")
        self._size = page.imagewidth, page.imagelength
        self._mode = "RGB" if page.samplesperpixel % 2 else "RGBA"
        self.is_premultiplied = tifffile.EXTRASAMPLE.ASSOCALPHA in page.extrasamples
        self.info |= {"icc_profile": page.iccprofile, "xmp": page.tags.valueof("XMP", b"")}
        self.getexif()[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))

    def values(self) -> np.ndarray:
        """(H, W, channels), as stored."""
        try:
            planes = self._page.asarray(squeeze=False, maxworkers=1)  # (separate, 1, H, W, interleaved)
        except (ImportError, ValueError) as error:
            if "imagecodecs" in str(error):
                raise NotImplementedError("needs `pip install imagecodecs` for its compression") from error
            raise
        return np.concatenate(list(planes[:, 0]), -1)
