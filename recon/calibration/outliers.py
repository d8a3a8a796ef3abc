"""Finds what a photo shows and neither its neighbours nor a sketch of the scene do."""

import torch
from scipy import ndimage
from torch import Tensor

from recon.calibration.corrections import Corrections
from recon.calibration.recipe import RECIPE
from recon.calibration.sketches import Sketch
from recon.calibration.witnesses import SQUARE, Witnesses, planes_of, wide_parts
from recon.data.scene import Scene, View
from recon.field.protocol import Field, Job


def find_outliers(job: Job, witnesses: Witnesses) -> dict[str, Tensor]:
    """A small mask for each view that has any."""
    suspects = {view.name: witnesses.unexplained(number) for number, view in enumerate(job.scene.train)}
    sketch = Sketch(job, RECIPE.outlier_sketch)
    field = sketch.drawn(Corrections(outliers=suspects).applied(Scene(sketch.views)).train)
    found = {view.name: _outliers_of(view, n, witnesses, field) for n, view in enumerate(sketch.views)}
    return {name: mask for name, mask in found.items() if mask.any()}


def _outliers_of(view: View, number: int, witnesses: Witnesses, sketch: Field) -> Tensor:
    """(H, W) bool: the patches in which a photo differs from the sketch, if its neighbours doubt them."""
    own, rendering = planes_of(view.photo()), sketch.render(view.camera, (0.5, 0.5, 0.5))
    error = (rendering.color.cpu().permute(2, 0, 1) - own[:3]).abs().amax(0)
    if (own[3] < 1).any():
        error = error.maximum(own[3] - rendering.alpha.cpu())
    labels, count = ndimage.label(wide_parts(error > RECIPE.outlier_error).numpy())
    if not count:
        return torch.zeros_like(error, dtype=torch.bool)
    patches = torch.from_numpy(labels) == torch.arange(1, count + 1)[:, None, None]
    # A passer-by may share its colour with the scene. That weaker doubt counts where the sketch is good.
    is_unexplained, is_unmatched = witnesses.doubts(number, patches)
    stands_out = (patches * error).sum((1, 2)) / patches.sum((1, 2)) > RECIPE.outlier_factor * error.median()
    found = patches[is_unexplained | (is_unmatched & stands_out)].any(0).numpy()
    rim = wide_parts(error > RECIPE.outlier_error / 2).numpy()
    found = ndimage.binary_dilation(found, SQUARE, RECIPE.outlier_rim, rim)
    return torch.from_numpy(ndimage.binary_dilation(found, SQUARE))
