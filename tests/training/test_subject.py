"""`scene.subject`, on photos of a pillar on a desk."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from recon.data.scene import DepthMap, Photo
from recon.demo.truth import write_cloud
from recon.export.selection import Selection, selected
from recon.subject.cutouts import Cutout
from recon.training.loop import train
from recon.training.run import load_run
from recon.training.subject import SKETCH
from tests.export.helpers import ring
from tests.subject.scenes import DESK, overlap, still_life
from tests.training.support import differences, signal_at, stored

pytestmark = pytest.mark.usefixtures("small_recipes", "quick_subject")
SIZES = {"points": {"points__max_points": 1000}, "voxel": {"voxel__resolution": 32}}


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    folder, frames = tmp_path_factory.mktemp("desk"), []
    field = still_life("pillar", "desk")[0].field
    for number, camera in enumerate(ring(16, height=0.5)):
        pixels = (255 * field.render(camera, (1, 1, 1)).color).round().byte().numpy()
        Image.fromarray(pixels).save(folder / f"{number:02}.png")
        pose = camera.world_from_camera * [1, -1, -1, 1]
        frames.append({"file_path": f"{number:02}.png", "transform_matrix": pose.tolist()})
    write_cloud(field.positions().numpy(), folder / "points.ply")
    capture = {"camera_angle_x": np.radians(45), "ply_file_path": "points.ply", "frames": frames}
    (folder / "transforms.json").write_text(json.dumps(capture))
    return folder


@pytest.fixture
def alone(configure, desk, monkeypatch):
    monkeypatch.setattr("recon.training.subject.SKETCH", replace(SKETCH, points=8000, steps=150))
    return lambda model, output="run", steps=150: configure(
        output, model=model, scene__path=desk, scene__subject=True, train__steps=steps, **SIZES[model]
    )


def likeness_to_pillar(run, field):
    camera = next(iter(run.test_cameras.values()))
    true = still_life("pillar")[0].field.render(run.transform.to_input(camera), (0, 0, 0))
    return overlap(field.render(camera, (0, 0, 0)).alpha > 0.5, true.alpha > 0.5)


@pytest.mark.parametrize("model", SIZES)
def test_the_subject_trains_alone_and_remembers_its_ground(alone, model):
    run = load_run(train(alone(model)).folder)
    assert likeness_to_pillar(run, run.field) > 0.8
    assert likeness_to_pillar(run, selected(run.asset(), Selection(subject=True)).field) > 0.8
    assert run.metrics["psnr"] > 22 and run.scene().test[0].photo().pixels[-1, :, 3].max() == 0
    corners = run.transform.to_normalised(np.array([[0.3, 0, DESK], [0, 0.3, DESK], [-0.3, -0.3, DESK]]))
    assert run.asset().ground.heights(corners) == pytest.approx(0, abs=0.02)


def test_a_resume_keeps_the_silhouettes(alone, monkeypatch):
    whole = train(alone("points", "whole", steps=20))
    with pytest.raises(KeyboardInterrupt):
        train(alone("points", steps=20), callback=signal_at(10))
    monkeypatch.delattr("recon.training.loop.find_cutouts")
    resumed = train(alone("points", steps=20), resume=True)
    assert not differences(stored(whole.folder)["learner"], stored(resumed.folder)["learner"])


def test_a_cutout_of_another_size_keeps_the_photos_own_masks_and_cuts_its_depth():
    left, none = torch.arange(10).expand(4, 10) < 5, torch.zeros(4, 10, dtype=torch.bool)
    cutout, ignore = Cutout.from_state(Cutout.of(left, none).to_state()), torch.eye(8, 20, dtype=torch.bool)
    photo = cutout.of_photo(Photo(torch.full((8, 20, 4), 200, dtype=torch.uint8), ignore))
    assert photo.pixels[0, [8, 11], 3].tolist() == [200, 0] and torch.equal(photo.ignore, ignore)
    assert torch.equal(cutout.of_depth(DepthMap(torch.ones(4, 10))).values, left.float())
