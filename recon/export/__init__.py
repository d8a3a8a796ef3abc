"""Writers for splats, point clouds, meshes, images and video."""
