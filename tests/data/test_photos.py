import struct
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms

from recon.data import Lens
from recon.data.photos import area_average, read_pixels
from recon.errors import InputError
from tests.data import captures
from tests.data.captures import load, ring, save

NOISE = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8)
LEFT_BLACK = np.repeat([[0] * 5 + [255] * 11], 12, 0).astype(np.uint8)


def one_photo(root, pixels, name="a.png", camera=None, **options):
    captures.write_model(root / "sparse", [camera or ring()[0]], [name])
    save(root / "images" / name, pixels, **options)


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("grey.png", Image.new("L", (4, 3), 128)),
        ("grey16.png", Image.new("I;16", (4, 3), 32768)),
        ("grey16.tif", Image.new("I;16B", (4, 3), 32768)),
        ("grey16.pgm", Image.new("I", (4, 3), 32768)),
        ("float.tif", Image.new("F", (4, 3), 0.5)),
        ("palette.png", Image.new("RGB", (4, 3), (128, 128, 128)).quantize(2)),
        ("opaque.png", Image.new("LA", (4, 3), (128, 255))),
        ("cmyk.jpg", Image.new("CMYK", (4, 3), (127, 127, 127, 0))),
        ("photo.webp", Image.new("RGB", (4, 3), (128, 128, 128))),
    ],
)
def test_mid_grey_in_each_pixel_format(tmp_path, name, image):
    pixels = read_pixels(save(tmp_path / name, image))
    assert (pixels.shape, pixels.dtype) == ((3, 4, 3), np.uint8)
    np.testing.assert_allclose(pixels / 255, 0.5, atol=0.01)


def test_16_bit_colour(tmp_path):
    (tmp_path / "a.ppm").write_bytes(b"P6 1 1 65535\n" + np.array([0, 32768, 65535], ">u2").tobytes())
    assert read_pixels(tmp_path / "a.ppm").tolist() == [[[0, 128, 255]]]


def test_a_palette_with_transparency(tmp_path):
    image = Image.fromarray(LEFT_BLACK).convert("P")
    assert (read_pixels(save(tmp_path / "a.png", image, transparency=0))[..., 3] == LEFT_BLACK).all()


def test_alpha_is_composited_over_the_background(tmp_path):
    one_photo(tmp_path, Image.new("RGBA", (16, 12), (255, 0, 0, 51)))
    photo = load(tmp_path).train[0].photo()
    assert photo.ignore is None
    assert photo.composite((1, 1, 1))[0, 0].tolist() == pytest.approx([1, 0.8, 0.8])
    assert photo.composite((0, 0, 0))[0, 0].tolist() == pytest.approx([0.2, 0, 0])


def test_downscaling_commutes_with_compositing(tmp_path):
    one_photo(tmp_path, np.dstack([NOISE, LEFT_BLACK]))
    full, small = (load(tmp_path, downscale=factor).train[0].photo() for factor in (1, 4))
    expected = full.composite((1, 1, 1)).reshape(3, 4, 4, 4, 3).mean((1, 3))
    torch.testing.assert_close(small.composite((1, 1, 1)), expected, atol=1 / 255, rtol=0)
    assert small.pixels.is_contiguous()


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(st.integers(1, 20), st.integers(1, 20))
def test_area_average_is_exact_at_any_ratio(width, height):
    plane = NOISE[..., 0]
    expected = plane.repeat(height, 0).repeat(width, 1).reshape(height, 12, width, 16).mean((1, 3))
    np.testing.assert_allclose(area_average(plane, (width, height)), expected, atol=1e-3)


def test_large_photos_are_downscaled_unless_told_otherwise(tmp_path):
    one_photo(tmp_path, Image.new("RGB", (3300, 30)), camera=ring(width=3300, height=30)[0])
    scene = load(tmp_path)
    assert scene.train[0].photo().pixels.shape == (10, 1100, 3)
    assert any("3300 × 30 to 1100 × 10" in line and "scene.downscale" in line for line in scene.describe())
    assert load(tmp_path, downscale=1).train[0].camera.width == 3300


def test_exif_orientation_is_not_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    one_photo(tmp_path, LEFT_BLACK, "a.jpg", exif=exif, quality=100)
    np.testing.assert_allclose(load(tmp_path).train[0].photo().pixels[..., 0], LEFT_BLACK, atol=3)


@pytest.mark.parametrize(
    ("size", "cause"), [((12, 16), "swapped"), ((24, 32), "swapped"), ((40, 12), "shape")]
)
def test_a_photo_of_another_shape_than_its_camera(tmp_path, size, cause):
    one_photo(tmp_path, Image.new("RGB", size))
    with pytest.raises(InputError, match=rf"a\.png is {size[0]} × {size[1]}.*16 × 12.*{cause}"):
        load(tmp_path)


@pytest.mark.parametrize("name", ["a.png", "a.jpg.png", "A.PNG"])
@pytest.mark.parametrize(
    "mask",
    [
        LEFT_BLACK,
        LEFT_BLACK > 0,
        LEFT_BLACK // 255,
        np.dstack([LEFT_BLACK // 2, LEFT_BLACK * 0, LEFT_BLACK * 0]),
        np.dstack([NOISE, LEFT_BLACK]),
    ],
    ids=["grey", "1-bit", "zeros and ones", "red", "alpha"],
)
def test_a_mask_has_two_meanings(tmp_path, name, mask):
    one_photo(tmp_path, Image.new("RGB", (16, 12)), "a.jpg")
    save(tmp_path / "masks" / name, mask)
    ignored = load(tmp_path).train[0].photo()
    assert ignored.pixels.shape[-1] == 3
    assert (ignored.ignore.numpy() == (LEFT_BLACK == 0)).all()
    empty = load(tmp_path, mask_meaning="empty").train[0].photo()
    assert empty.ignore is None
    assert (empty.composite((1, 1, 1))[..., 0].numpy() == (LEFT_BLACK == 0)).all()


def test_masks_follow_a_downscale(tmp_path):
    one_photo(tmp_path, NOISE)
    options = {
        "downscale": 4,
        "masks": save(tmp_path / "cut" / "a.png", LEFT_BLACK.repeat(2, 0).repeat(2, 1)).parent,
    }
    assert load(tmp_path, **options).train[0].photo().ignore[0].tolist() == [True, True, False, False]
    alpha = load(tmp_path, **options, mask_meaning="empty").train[0].photo().pixels[0, :, 3]
    assert alpha.tolist() == [0, 191, 255, 255]
    assert load(tmp_path, **options, mask_meaning="unused").train[0].photo().ignore is None


def test_missing_and_misshapen_masks(tmp_path, caplog):
    captures.write_colmap_text(tmp_path, ring())
    with pytest.raises(InputError, match=r"scene\.masks.*00\.png\.png"):
        load(tmp_path, masks=tmp_path / "cut")
    save(tmp_path / "masks" / "01.png", LEFT_BLACK)
    assert [view.photo().ignore is not None for view in load(tmp_path).train] == [False, True, False, False]
    assert "3 of 4 photos have no mask" in caplog.text
    save(tmp_path / "masks" / "01.png", LEFT_BLACK.T)
    with pytest.raises(InputError, match=r"masks/01\.png.*swapped"):
        load(tmp_path)


def test_the_corners_of_a_wide_fisheye_are_ignored(tmp_path):
    one_photo(tmp_path, NOISE, camera=replace(ring()[0], fx=5, fy=5, lens=Lens("fisheye")))
    ignore = load(tmp_path).train[0].photo().ignore
    assert ignore[0, 0] and not ignore[0, 8]


@pytest.mark.parametrize("names", [["left/a.png", "right/a.png"], ["left/a.png", "left/b.png"]])
def test_masks_in_subfolders(tmp_path, names):
    captures.write_colmap_text(tmp_path, ring(2), names)
    for name, mask in zip(names, (LEFT_BLACK, 255 - LEFT_BLACK), strict=True):
        save(tmp_path / "masks" / name, mask)
    assert [bool(view.photo().ignore[0, 0]) for view in load(tmp_path).train] == [True, False]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("options", [{}, {"compression": "tiff_lzw"}])
def test_a_tiffs_orientation_is_not_applied(tmp_path, orientation, options):
    one_photo(tmp_path, NOISE, "a.tif", tiffinfo={0x0112: orientation}, **options)
    assert (load(tmp_path).train[0].photo().pixels.numpy() == NOISE).all()


def display_p3():
    """sRGB's profile with another name and Display P3's primaries, as XYZ under D50."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    primaries = (0.5151, 0.2412, -0.0011), (0.292, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841)
    for tag, xyz in zip((b"rXYZ", b"gXYZ", b"bXYZ"), primaries, strict=True):
        (offset,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(value * 65536) for value in xyz))
    return bytes(profile).replace("sRGB".encode("utf-16-be"), "P3  ".encode("utf-16-be"))


@pytest.mark.parametrize(("name", "alpha"), [("a.jpg", ()), ("a.png", (77,))])
def test_display_p3_becomes_srgb(tmp_path, name, alpha):
    image = Image.new("RGBA" if alpha else "RGB", (4, 3), (187, 105, 62, *alpha))
    pixels = read_pixels(save(tmp_path / name, image, icc_profile=display_p3()))
    np.testing.assert_allclose(pixels[0, 0], (200, 100, 50, *alpha), atol=2)
    pixels = read_pixels(save(tmp_path / name, image, icc_profile=b"damaged"))
    np.testing.assert_allclose(pixels[0, 0], (187, 105, 62, *alpha), atol=2)


@pytest.mark.parametrize("folder", ["images", "masks"])
@pytest.mark.parametrize(
    ("form", "mask"),
    [("{}.png.mask.png", LEFT_BLACK), ("{}_mask.png", LEFT_BLACK), ("dynamic_mask_{}.png", LEFT_BLACK == 0)],
)
@pytest.mark.parametrize("write", [captures.write_transforms, captures.write_llff])
def test_other_tools_masks_are_read_and_are_not_photos(tmp_path, folder, form, mask, write):
    write(tmp_path, ring(2))
    for name in ("00", "01"):
        save(tmp_path / folder / form.format(name), mask)
    assert [(view.photo().ignore.numpy() == (LEFT_BLACK == 0)).all() for view in load(tmp_path).train] == [
        True
    ] * 2


@pytest.mark.parametrize(
    ("form", "margin", "settings", "empty"),
    [
        ("{}.png", 9, {}, True),
        ("{}.png", 9, {"mask_meaning": "ignore"}, False),
        ("{}.png", 1, {}, False),
        ("dynamic_mask_{}.png", 9, {}, False),
    ],
)
def test_masks_that_cut_an_object_out_mean_empty(tmp_path, form, margin, settings, empty):
    captures.write_transforms(tmp_path, ring(2, 40, 30))
    kept = np.pad(np.ones((30 - 2 * margin, 40 - 2 * margin), bool), margin)
    for name in ("00", "01"):
        save(tmp_path / "masks" / form.format(name), ~kept if "dynamic" in form else kept)
    scene = load(tmp_path, **settings)
    photo = scene.train[0].photo()
    assert ((photo.pixels[..., 3] > 0 if empty else ~photo.ignore).numpy() == kept).all()
    assert any("are empty, since" in line for line in scene.describe()) == empty
