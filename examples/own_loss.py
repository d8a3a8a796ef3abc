"""Two losses of one's own, on either field: python examples/own_loss.py scenes/demo voxel 1000"""

import sys

import recon
from recon.losses import Loss, LossInputs


def grey(inputs: LossInputs):
    """Reads the render and the batch: takes the colour out of what the photos show."""
    color = inputs.render.color
    return (inputs.batch.weights * color.var(dim=-1)).mean()


def matte(inputs: LossInputs):
    """Reads the parameters: shrinks those that make colour depend on the direction of view."""
    parameters = inputs.parameters
    shine = parameters["sh_rest"] if "sh_rest" in parameters else parameters["features"][:, 3:]
    return shine.abs().mean()


scene, model, steps = sys.argv[1:]
options = {"scene.path": scene, "model": model, "train.steps": int(steps), "output": f"runs/grey-{model}"}
losses = [Loss("grey", grey, weight=lambda progress: 100 * progress), matte]
run = recon.train(recon.load_settings(None, options), losses=losses)
print(f"See loss/grey and loss/matte with: tensorboard --logdir {run.folder}")
