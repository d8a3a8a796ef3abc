import pytest

from recon import load_run, train
from recon.training.settings import load_settings, warn_of_idle_settings
from tests.data import captures
from tests.training.support import signal_at


@pytest.mark.parametrize(
    ("overrides", "warnings"),
    [
        ({"voxel.kind": "forward"}, ["voxel.kind has no effect with model: points"]),
        (
            {"points.preset": "3dgs", "points.point_rate": "none"},
            ["points.point_rate has no effect with points.preset: 3dgs"],
        ),
        ({"voxel.kind": "auto", "points.point_rate": "none"}, []),
    ],
)
def test_a_setting_without_effect_is_named(caplog, overrides, warnings):
    warn_of_idle_settings(load_settings(None, {"model": "points", "scene.path": "a", **overrides}))
    assert caplog.messages == warnings


@pytest.mark.usefixtures("small_recipes")
def test_a_run_resumes_with_the_defaults_and_the_frame_that_it_began_with(tmp_path):
    """Points that are found now, and were not then, would move the frame."""
    cameras = captures.ring(40, 32, 24)[:3]
    captures.write_transforms(tmp_path / "scene", cameras)
    given = {
        "model": "points",
        "scene.path": tmp_path / "scene",
        "output": tmp_path / "run",
        "train.steps": 4,
    }
    former = {"scene.test_every": 8, "scene.mask_meaning": "ignore", "points.start": "random"}
    with pytest.raises(KeyboardInterrupt):
        train(load_settings(None, given | former), callback=signal_at(2))
    (tmp_path / "scene/init.ply").write_bytes(captures.ply_bytes(captures.xyz(captures.CLOUD)))
    scale = load_run(tmp_path / "run").transform.scale
    assert captures.load(tmp_path / "scene", test_every=8).transform.scale != pytest.approx(scale)
    run = train(load_settings(None, given | {"points.start": "random"}), resume=True)
    assert (run.step, len(run.train_cameras), run.transform.scale, run.scene().transform.scale) == (
        4,
        2,
        scale,
        scale,
    )
