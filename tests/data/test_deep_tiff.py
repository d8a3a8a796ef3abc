import io
import os
import struct

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms

from recon.data.photos import read_pixels
from recon.data.poses.footage import find_footage
from recon.errors import InputError
from tests.data import captures
from tests.data.captures import load, ring

PIXELS = np.random.default_rng(0).integers(1, 256, (12, 16, 4), np.uint8)
RGB = PIXELS[..., :3]
PREMULTIPLIED = np.dstack([RGB * (PIXELS[..., 3:] / 255), PIXELS[..., 3]])


@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        (np.float32(RGB / 255), {}, RGB),
        (np.float16(RGB / 255), {"compression": "zlib"}, RGB),
        (RGB / 255, {"byteorder": ">", "tile": (16, 16)}, RGB),
        (np.float32(RGB), {"bigtiff": True}, RGB),
        (np.float32(RGB) * 257, {}, RGB),
        (np.uint32(RGB) * 0x01010101, {}, RGB),
        (np.float32(RGB / 255).transpose(2, 0, 1), {"planarconfig": "separate"}, RGB),
        (np.float32(PIXELS / 255), {"extrasamples": ["unassalpha"]}, PIXELS),
        (np.float32(PREMULTIPLIED / 255), {"extrasamples": ["assocalpha"]}, PIXELS),
        (RGB[..., 0] / 255, {"photometric": "minisblack"}, RGB[..., [0, 0, 0]]),
        (np.float32(np.where(RGB > 250, 30, RGB / 255)), {}, np.where(RGB > 250, 255, RGB)),
    ],
)
def test_each_kind_of_deep_tiff(tmp_path, stored, options, expected):
    captures.write_model(tmp_path / "sparse", ring(1), ["a.tif"])
    tifffile.imwrite(tmp_path / "a.tif", stored, **{"photometric": "rgb"} | options)
    np.testing.assert_array_equal(load(tmp_path, alpha_meaning="empty").train[0].photo().pixels, expected)


def test_linear_light_keeps_its_shadows(tmp_path):
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    (curve,) = struct.unpack_from(">I", profile, profile.index(b"rTRC") + 4)  # all three share it
    struct.pack_into(">HHI", profile, curve + 8, 0, 0, 65536)  # a plain power of 1
    linear = np.where(RGB < 11, RGB / 255 / 12.92, ((RGB / 255 + 0.055) / 1.055) ** 2.4)
    tifffile.imwrite(tmp_path / "a.tif", np.float32(linear), photometric="rgb", iccprofile=bytes(profile))
    np.testing.assert_allclose(read_pixels(tmp_path / "a.tif"), RGB, atol=1)


def test_without_poses_it_is_copied_upright(tmp_path):
    turned = [(0x0112, "H", 1, 6, True)]
    tifffile.imwrite(tmp_path / "a.tif", np.float32(RGB / 255), photometric="rgb", extratags=turned)
    ((_, content),) = find_footage(tmp_path).images(0)
    np.testing.assert_array_equal(Image.open(io.BytesIO(content)), np.rot90(RGB, -1))


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("size", [6, 40, 600])
def test_one_that_is_cut_short_is_damaged(tmp_path, size, compression):
    tifffile.imwrite(tmp_path / "a.tif", np.float32(RGB / 255), photometric="rgb", compression=compression)
    os.truncate(tmp_path / "a.tif", size)
    with pytest.raises(InputError, match=r"a\.tif is damaged"):
        read_pixels(tmp_path / "a.tif")


def test_a_missing_codec_is_not_damage(tmp_path, monkeypatch):
    monkeypatch.setattr(tifffile.tifffile, "imagecodecs", None)
    tifffile.imwrite(tmp_path / "a.tif", np.float32(RGB / 255), photometric="rgb")
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        file.pages.first.tags["Compression"].overwrite(5)  # LZW
    with pytest.raises(InputError, match=r"a\.tif needs `pip install imagecodecs`"):
        read_pixels(tmp_path / "a.tif")
