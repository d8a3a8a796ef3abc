"""What the commands print, as a newcomer reads it."""

import logging
import re
from types import SimpleNamespace

import numpy as np
import pytest

from recon.calibration.corrections import Corrections
from recon.calibration.optics import COLUMNS, FOCAL, LOG_GAIN, SHIFT, TURN
from recon.cli import COMMANDS, main
from recon.data import Similarity
from recon.export.placement import Y_DOWN, Placement
from recon.export.selection import bounds_text
from recon.training import exporting
from recon.training.findings import describe
from tests.calibration.captures import shrink_survey, sound_scene
from tests.training.support import shrink_recipes

NEGATIVE_ZERO = re.compile(r"(?<!\w)-0(\.0+)?(?![\d.])")
JARGON = re.compile(r"primitives|\bfield\b|the splats|survey|sketch", re.IGNORECASE)


@pytest.mark.parametrize(("model", "name"), [("points", "Gaussians"), ("voxel", "voxels")])
def test_a_run_says_each_thing_once_and_names_what_it_trains(
    model, name, small_capture, small_runs, recon_command, monkeypatch
):
    """Calibration and the search for initial points each train a model of their own first."""
    exported = recon_command("export", small_runs(model), "--upright", "--clean", "--steps", 2, "-o", "a.spz")
    shrink_recipes(monkeypatch)
    shrink_survey(monkeypatch)
    monkeypatch.setattr("recon.calibration.survey._has_time", lambda job: True)
    settings = [f"model={model}", "train.steps=12", "refine.outliers=true", "output=run"]
    settings += ["points.start=voxel"] * (model == "points")
    printed = recon_command("train", small_capture, "--set", *settings)
    assert len(re.findall(rf"Starting with [\d,]+ {name}\n", printed)) == 1
    assert re.search(rf"step 12, .* [\d,]+ {name}, ", printed)
    assert printed.count("(refine.exposure)") == printed.count("(refine.poses, refine.lens)") == 1
    assert printed.count("voxel.bounds") == (model == "voxel") and printed.count("Points:") == 1
    printed = (printed + exported).replace(str(small_capture), "")
    assert not NEGATIVE_ZERO.search(printed) and not JARGON.search(printed)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_no_jargon(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert not JARGON.search(capsys.readouterr().out)


@pytest.mark.parametrize(("size", "lines"), [(-1e-6, 0), (0.01, 3)])
def test_only_corrections_that_show_in_their_figure_are_reported(size, lines):
    scene, row = sound_scene(4), np.zeros(COLUMNS)
    row[TURN] = row[SHIFT] = row[FOCAL] = row[LOG_GAIN] = size
    rows = {view.name: number * row for number, view in enumerate(scene.train)}
    assert len(describe(Corrections(rows), scene)) == lines


@pytest.mark.parametrize(
    ("after", "line"),
    [
        (30.001, "That cost nothing in PSNR, which is 30.00 on 8 test photos."),
        (29.5, "That cost 0.50 dB: PSNR on 8 test photos went from 30.00 to 29.50."),
    ],
)
def test_a_size_that_costs_nothing_says_so(after, line, caplog):
    with caplog.at_level(logging.INFO, "recon"):
        exporting.log_change_of_psnr(30.0, after, "8 test photos")
    assert caplog.messages == [line]


def test_coordinates_have_no_negative_zeros(caplog):
    frame, bounds = Similarity(-np.zeros(3), 1.0), np.array([[-1e-9, -1, -1], [1, 1, 1]])
    placement = Placement(frame, frame, -np.eye(3), Y_DOWN)
    with caplog.at_level(logging.INFO, "recon"):
        placement.log_way_back(frame)
    texts = [
        caplog.messages[0],
        placement.flag_for(bounds),
        bounds_text(bounds, SimpleNamespace(transform=frame)),
    ]
    assert all("0.0" in text and not NEGATIVE_ZERO.search(text) for text in texts)
