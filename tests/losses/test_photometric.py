import pytest
import torch

from recon.kernels import use_backend
from recon.kernels.workspace import Workspace
from recon.losses.photometric import make_target, photo_loss
from tests.points.clouds import assert_near


def workspace():
    return Workspace(torch.device("cpu"))


@pytest.mark.parametrize(
    ("height", "width", "equal_from"), [(1, 1, 9), (7, 13, 99), (45, 91, 99), (70, 170, 30)]
)
def test_loss_and_gradient_match_the_reference(backend, height, width, equal_from):
    image, target = torch.rand(2, 3, height, width, generator=torch.Generator().manual_seed(0))
    image[:, equal_from:] = target[:, equal_from:]
    image[:, :, equal_from + 47 :] = target[:, :, equal_from + 47 :]
    terms, gradient = photo_loss(image, target, 0.7, workspace())
    expected_terms, expected_gradient = photo_loss(image.double(), target.double(), 0.7, workspace())
    assert_near(terms, expected_terms, 1e-4)
    assert_near(gradient, expected_gradient, 1e-4)


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize("factor", [1, 2, 3, 4])
def test_targets_match_the_reference(backend, channels, factor):
    pixels = torch.randint(
        256, (23, 37, channels), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)
    )
    target = make_target(pixels, factor, (0.1, 1.0, 0.6), workspace())
    with use_backend("reference"):
        torch.testing.assert_close(target, make_target(pixels, factor, (0.1, 1.0, 0.6), workspace()))
