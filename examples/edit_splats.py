"""Deletes an object from one scene, puts another scene in its place, and saves the two as one.

python examples/edit_splats.py room.ply statue.spz merged.sog
"""

import sys

import torch

import recon

room_path, statue_path, output = sys.argv[1:]
room, statue = recon.load_splats(room_path), recon.load_splats(statue_path)

# Delete all within a ball. Positions are in the file's own coordinates.
centre, radius = torch.tensor([0.0, 0.0, 0.5]), 0.5
room = room[(room.means - centre).norm(dim=1) > radius]

# Give the statue a quarter turn about z, and fit it into that ball. Its harmonics turn with it.
middle = statue.means.mean(0)
scale = radius / (statue.means - middle).norm(dim=1).max()
matrix = torch.eye(4, dtype=middle.dtype)
matrix[:3, :3] = scale * torch.tensor([[0.0, -1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, 1.0]])
matrix[:3, 3] = centre - matrix[:3, :3] @ middle

merged = recon.Gaussians.cat([room, statue.transformed(matrix)])
recon.save_splats(merged, output)
print(f"Wrote {len(merged):,} Gaussians to {output}")
