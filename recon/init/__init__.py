"""First points: from the scene's model or depth, from stereo, from coarse voxels, or at random."""
