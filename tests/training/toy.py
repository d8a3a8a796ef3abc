"""A model of one colour, which lets the loop be tested apart from the real fields."""

import torch

from recon.field.protocol import Rendering, Report
from recon.field.surface import Surface


class ToyField:
    primitives, primitive_name = 1, "colour"

    def __init__(self, color):
        self.color = color

    def render(self, camera, background, stride=1):
        ones = torch.ones(camera.height, camera.width)
        return Rendering(ones[..., None] * self.color, ones, ones)

    def render_surface(self, camera):
        ones = torch.ones(camera.height, camera.width)
        return Surface.where_solid(ones, -camera.rays()[1], ones)

    def state_dict(self):
        return {"color": self.color}

    @classmethod
    def from_state(cls, state, device):
        return cls(state["color"].reshape(3))


class ToyLearner:
    def __init__(self, settings, job, state=None):
        self.job = job
        self.field = ToyField(torch.zeros(3) if state is None else state["field"]["color"].reshape(3))
        self.history = [] if state is None else state["history"]

    def step(self, step, progress):
        self.history.append((step, progress))
        views = self.job.scene.train
        photos = [views[batch % len(views)].photo() for batch in self.job.batches(step)]
        error = sum(self.field.color - photo.composite(self.job.background).mean((0, 1)) for photo in photos)
        self.job.ranks.sum(error)
        self.field.color -= 0.2 * error / self.job.batches_of_all_ranks
        return {"loss": error.abs().mean(), "mse": error.square().mean()}

    def report(self):
        return Report({"rates/color": 0.2}, {"colors": self.field.color}, {"slice": torch.eye(4)})

    def state_dict(self):
        return {"field": self.field.state_dict(), "history": self.history}
