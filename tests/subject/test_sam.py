"""SAM 2.1 itself, on one small picture, and how its masks are used."""

import os
from importlib.util import find_spec

import pytest
import torch

from recon.errors import InputError
from recon.export.subject import subject_cutter
from recon.subject.picture import Picture
from recon.subject.sam import VARIABLE, Sam
from tests.subject.scenes import CAMERAS, overlap, still_life

needs_extra = pytest.mark.skipif(
    not (find_spec("transformers") or os.environ.get("CI")), reason="this needs the subject extra"
)


@needs_extra
def test_the_model_corrects_a_rough_guess_and_leaves_one_that_it_cannot_match(monkeypatch):
    monkeypatch.delenv(VARIABLE)
    asset, rows = still_life("pillar", "jar", "desk")
    camera = CAMERAS[2].resized(192, 192).cropped(0, 20, 192, 140)
    picture = Picture.rendered(asset.field, camera, asset.background)
    true = asset.field.only(rows["pillar"]).render(camera, asset.background).alpha > 0.5
    rough, dots = true.roll((5, 5), (0, 1)), torch.zeros_like(true)
    dots[::9, ::9] = True
    sam = Sam.if_installed()
    assert overlap(rough, true) < 0.75 < 0.9 < overlap(sam.corrected([picture], [rough])[0], true)
    monkeypatch.delattr(Sam, "_embedded")  # a second click costs no second embedding
    assert torch.equal(sam.corrected([picture], [dots])[0], dots)


@needs_extra
def test_a_folder_without_the_model_is_refused_with_a_cure(monkeypatch, tmp_path):
    monkeypatch.setenv(VARIABLE, str(tmp_path))
    with pytest.raises(InputError, match=f"{VARIABLE}.*none"):
        Sam.if_installed()


def test_the_models_masks_decide_what_is_kept(monkeypatch):
    class Tops:
        def corrected(self, pictures, guesses):
            return [guess & (torch.arange(96) < 44)[:, None] for guess in guesses]

    monkeypatch.setattr(Sam, "if_installed", Tops)
    asset, rows = still_life("pillar", "desk")
    kept, heights = subject_cutter(asset).subject.kept, asset.field.positions()[:, 2]
    assert kept[heights > 0.1].all() and not kept[rows["pillar"] & (heights < -0.05)].any()
