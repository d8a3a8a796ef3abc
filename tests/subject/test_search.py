"""Finding the subject by geometry."""

import pytest
import torch

from recon.data import Camera
from recon.errors import InputError
from recon.export.selection import Selection, selected
from recon.export.subject import subject_cutter
from recon.subject.hull import Hull
from recon.subject.picture import Picture
from recon.subject.pieces import Pieces
from tests.export.helpers import UP, asset_of, ring
from tests.subject.scenes import CAMERAS, JAR_TOP, PILLAR_TOP, overlap, still_life

pytestmark = pytest.mark.usefixtures("quick_subject")


def kept_shares(names, **places):
    asset, rows = still_life(*names)
    kept = subject_cutter(asset, **places).subject.kept
    return [float(kept[rows[name]].float().mean()) for name in names]


def test_the_desk_its_mat_and_a_bystander_go():
    pillar, jar, desk, mat = kept_shares(["pillar", "jar", "desk", "mat"])
    assert pillar > 0.95 and jar == 0 and desk < 0.01 and mat < 0.35  # a fifth of the mat is under the pillar


def test_a_base_that_stays_in_view_is_part_of_the_subject():
    asset, _ = still_life("pillar", "plate")
    subject = subject_cutter(asset).subject
    assert subject.is_all and subject.kept.all() and subject.support is None


@pytest.mark.parametrize(
    ("places", "expected"),
    [
        ({"keep": [JAR_TOP]}, [0, 1]),
        ({"keep": [JAR_TOP, PILLAR_TOP]}, [1, 1]),
        ({"keep": [JAR_TOP, PILLAR_TOP], "remove": [JAR_TOP]}, [1, 0]),
    ],
)
def test_places_choose_and_remove_objects(places, expected):
    assert kept_shares(["pillar", "jar", "desk"], **places) == pytest.approx([*expected, 0], abs=0.1)


def test_a_place_in_the_air_chooses_nothing():
    with pytest.raises(InputError, match="no object"):
        kept_shares(["pillar", "desk"], keep=[(-0.3, 0, 0.2)])


def test_one_piece_is_divided_between_a_kept_and_a_removed_place():
    rod = torch.arange(21.0)[:, None] * torch.eye(1, 3)
    pieces = Pieces([rod, rod], cell=1)
    assert pieces.centres[pieces.chosen(CAMERAS, [(0, 0, 0)], [(19, 0, 0)]), 0].tolist() == list(range(10))


def test_cameras_that_look_outwards_have_no_subject():
    cameras = [Camera.look_at(c.position / 4, c.position * [1, 1, -2], UP, 32, 32, 45) for c in ring(12)]
    with pytest.raises(InputError, match=r"hardly anything.*--bounds"):
        selected(asset_of(still_life("desk")[0].field, cameras), Selection(subject=True))


def test_fog_goes_and_the_colours_that_it_gave_stay():
    asset, rows = still_life("pillar", "fog")
    bare, found = asset.field.only(rows["pillar"]), selected(asset, Selection(subject=True)).field
    seen, true, cut = (field.render(CAMERAS[1], asset.background) for field in (asset.field, bare, found))
    assert (
        overlap(seen.alpha > 0.5, true.alpha > 0.5) < 0.7 < 0.9 < overlap(cut.alpha > 0.5, true.alpha > 0.5)
    )
    before, after = ((one.color - seen.color)[true.alpha > 0.99].abs().mean() for one in (true, cut))
    assert after < 0.7 * before


def test_what_stands_in_front_is_not_painted_on_the_subject():
    asset, rows = still_life("pillar", "jar", "desk")
    cutter = subject_cutter(asset, keep=[JAR_TOP])
    jar = asset.field.only(rows["jar"])
    for camera, share in ((CAMERAS[0], 0), (CAMERAS[6], 1)):  # the second looks past the pillar
        hidden = cutter.cutout(Picture.rendered(asset.field, camera, asset.background)).planes()[1]
        assert hidden[jar.render(camera, asset.background).alpha > 0.9].mean() == pytest.approx(
            share, abs=0.1
        )


def test_a_plain_region_goes_by_its_rim():
    """A plain mat's middle may rise above the desk in a field, but its edge does not."""
    color, hill, whole = torch.zeros(96, 96, 3), *torch.zeros(2, 96, 96, dtype=torch.bool)
    color[8:88, 8:88], whole[8:88, 8:88], hill[12:84, 12:84] = 0.5, True, True
    picture, holed = Picture.of(CAMERAS[0], color), whole.clone()
    holed[40:60, 40:60] = False
    assert not picture.snapped(hill).any() and torch.equal(picture.snapped(holed), whole)


def test_a_few_wrong_views_do_not_carve_the_hull():
    for wrong, expected in ((2, True), (3, False)):
        masks = [torch.full((8, 8), number >= wrong) for number in range(len(CAMERAS))]
        assert Hull.of(CAMERAS, masks).contains(torch.zeros(1, 3), slack=1).item() is expected
