"""Writes the demo scene made glossy and thin: no table, plain half mirrors for surfaces, and a cage of wires.

Few of its corners are points on a surface, so matches between its photos say little about the cameras.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from recon.demo import textures
from recon.demo.scene import TARGET, still_life, write_demo_scene
from recon.demo.shapes import Lathe
from recon.demo.tracer import Solid

GLOSS = 0.6
WIRES, WIRE_RADIUS, WIRE_LENGTH = 24, 0.007, 1.2


def wires() -> list[Solid]:
    random, brass = np.random.default_rng(0), textures.plain(textures.GOLD)
    shape = Lathe(WIRE_RADIUS, WIRE_RADIUS, WIRE_LENGTH / 2)
    places = (TARGET + random.uniform(-0.5, 0.5, (WIRES, 3))).astype(np.float32)
    turns = Rotation.from_quat(random.normal(size=(WIRES, 4))).as_matrix().astype(np.float32)
    return [Solid(shape, place[:, None], turn, brass) for place, turn in zip(places, turns, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--size", type=int, default=320)
    args = parser.parse_args()
    on_table = [solid for solid in still_life() if solid.position[2, 0] > 0]
    paints = np.random.default_rng(1).uniform(0.05, 0.7, (len(on_table), 3, 1)).astype(np.float32)
    painted = [replace(s, texture=textures.plain(paint)) for s, paint in zip(on_table, paints, strict=True)]
    solids = [replace(solid, gloss=GLOSS, metal=True) for solid in painted + wires()]
    write_demo_scene(args.folder, size=args.size, test_views=12, solids=solids)


if __name__ == "__main__":
    main()
