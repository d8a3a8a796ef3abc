"""gsplat's `rasterization()`, as stages of our rasterizer with tensors between them."""

__all__: list[str] = []
