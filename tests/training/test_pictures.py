import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html

from recon.data import Camera, Photo, Points, Scene, View
from recon.field.protocol import Rendering
from recon.training import camera_plot, keys, pictures
from recon.training.events import EventFile
from tests.training.toy import ToyField


def view(position):
    camera = Camera.look_at(position, (0, 0, 0), (0, 0, 1), 4, 3, 40)
    return View.from_photo("a", camera, Photo(torch.zeros(3, 4, 3, dtype=torch.uint8)))


def test_cameras_and_points_are_drawn_where_they_are():
    points = Points(torch.zeros(1, 3), torch.tensor([[1.0, 0, 0]]))
    sheet = np.array(camera_plot.plot_cameras(Scene([view((-1, -1, 0))], [view((1, -1, 1))], points)))

    def places(panel):
        pixels = sheet[pictures.CAPTION_HEIGHT : -40, panel * (camera_plot.SIDE + 2) :][:, : camera_plot.SIDE]
        colors = (camera_plot.COLORS["train"], camera_plot.COLORS["test"], (255, 60, 60))
        return [np.argwhere((pixels == color).all(2)).mean(0) for color in colors]

    train, test, point = places(0)
    assert train[1] < point[1] < test[1] and point[0] < min(train[0], test[0])
    train, test, point = places(1)
    assert test[0] < point[0] - 100 and abs(train[0] - point[0]) < 3


def test_a_lone_camera_that_looks_straight_down_is_drawn():
    sheet = np.array(camera_plot.plot_cameras(Scene([view((0, 0, 1))])))
    assert (sheet[:-40] == camera_plot.COLORS["train"]).all(2).sum() > 50


@pytest.mark.parametrize("size", [(1, 1), (3, 900), (48, 64)])
def test_an_empty_render_of_any_size_gets_its_four_panels(size):
    nothing = torch.zeros(size)
    sheet = pictures.comparison(Rendering(torch.ones(*size, 3), nothing, nothing), torch.zeros(*size, 3), "é")
    corners = np.array(sheet)[[pictures.CAPTION_HEIGHT, -1]][:, [0, -1]].reshape(4, 3)
    assert corners.tolist() == [[0, 0, 0], [255, 255, 255], list(pictures.HEAT[0]), list(pictures.HEAT[-1])]


def test_normals_that_face_the_camera_are_blue():
    image = np.array(
        pictures.normals(ToyField(None), Camera.look_at((1, 2, 3), (0, 0, 0), (0, 0, 1), 5, 5, 60))
    )
    assert image.shape == (320, 320, 3) and np.allclose(image[160, 160], (127.5, 127.5, 255), atol=1)
    assert image[0, 0, 0] > 150 and image[0, 0, 1] < 105  # the top left looks to the right and down


def test_keys_show_the_colours_of_their_pictures():
    camera = Camera.look_at((1, 2, 3), (0, 0, 0), (0, 0, 1), 5, 5, 60)
    sheet = np.array(keys.with_normals_key(pictures.normals(ToyField(None), camera))).astype(int)
    assert np.abs(sheet[160, 190] - sheet[328, -1]).max() <= 1  # what faces the camera
    sheet = np.array(keys.with_heat_key(pictures.heat_map(torch.eye(2))))
    assert (sheet[328, [0, -1]] == sheet[80, [270, 110]]).all() and (sheet[336:] > 150).any()


def test_file_names_stay_text_in_tensorboard(tmp_path):
    events = EventFile(tmp_path, 0)
    events.text(0, "note", "Poses: <b>x</b>\n\n![a](b.png)\r```\n# c")
    events.close()
    (event,) = EventAccumulator(str(tmp_path)).Reload().Tensors("note")
    html = markdown_to_safe_html(event.tensor_proto.string_val[0])
    assert "&lt;b&gt;x" in html and "![a](b.png)" in html and "<h1>" not in html
