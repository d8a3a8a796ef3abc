"""A ray-traced still life to train on. It shares no code with the renderers that learn it."""
