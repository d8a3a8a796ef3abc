import math

import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from recon.training.metrics import psnr, ssim, summarize


def pair(height, width):
    generator = torch.Generator().manual_seed(0)
    target = torch.rand(height, width, 3, generator=generator).cumsum(1) / width
    return (target + 0.05 * torch.randn(target.shape, generator=generator)).clamp(0, 1), target


@pytest.mark.parametrize("size", [(11, 11), (37, 64)])
def test_both_agree_with_scikit_image(size):
    image, target = pair(*size)
    arrays = target.double().numpy(), image.double().numpy()
    options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 2}
    assert ssim(image, target) == pytest.approx(
        structural_similarity(*arrays, data_range=1, **options), abs=1e-4
    )
    assert psnr(image, target) == pytest.approx(peak_signal_noise_ratio(*arrays, data_range=1), abs=1e-4)


@pytest.mark.parametrize("size", [(1, 1), (2, 40), (7, 4)])
def test_images_smaller_than_the_window(size):
    dark, light = torch.full((*size, 3), 0.25), torch.full((*size, 3), 0.5)
    assert ssim(dark, light) == pytest.approx((2 * 0.125 + 1e-4) / (0.3125 + 1e-4), abs=1e-3)
    assert psnr(dark, dark) == 100


def test_ignored_pixels_neither_help_nor_harm():
    image, target = pair(30, 80)
    ignore = torch.zeros(30, 80, dtype=torch.bool)
    ignore[:, 40:] = True
    spoilt = image.masked_fill(ignore[..., None], 1.0)
    assert psnr(spoilt, target, ignore) == pytest.approx(psnr(image[:, :40], target[:, :40]))
    assert ssim(spoilt, target, ignore) == ssim(image, target, ignore)
    assert ssim(spoilt, target, ignore) == pytest.approx(ssim(image[:, :45], target[:, :45]), abs=0.02)
    assert math.isnan(psnr(image, target, ignore | True)) and math.isnan(ssim(image, target, ignore | True))


def test_the_summary_is_the_mean_of_the_views_that_have_scores():
    rows = [{"psnr": 20, "ssim": 0.5}, {"psnr": None, "ssim": None}, {"psnr": 30, "ssim": 1.0}]
    assert summarize(rows) == {"psnr": 25, "ssim": 0.75, "views": rows}
    assert summarize([]) == {"psnr": None, "ssim": None, "views": []}
