"""A strategy as a user would write it."""

from dataclasses import dataclass

import torch

from recon.points.strategy import Strategy, split


@dataclass
class Lineage:
    generations: torch.Tensor
    batches: float = 0


class Splitting(Strategy):
    """Edits the cloud at the start, measures, draws random numbers and keeps a state."""

    measures = 2

    def start(self, cloud, confidence, context):
        cloud.gaussians.opacity_logits.add_(1)
        return Lineage(torch.zeros(len(cloud), dtype=torch.int64))

    def measure(self, splats):
        lengths = splats.position_gradients.norm(dim=1)
        return torch.stack([lengths, torch.ones_like(lengths)], 1)

    def before_step(self, cloud, state, context):
        if cloud.steps_gathered == 10:
            lengths, batches = cloud.take_statistics().measured.T
            state.batches += batches.numpy()[0]
            halves = split(cloud, lengths.topk(5).indices, context.generator)
            state.generations[torch.cat(halves)] += 1
