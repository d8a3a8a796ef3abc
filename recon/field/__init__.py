"""What the voxel and point fields have in common, and all that the training loop knows of them."""

__all__: list[str] = []
