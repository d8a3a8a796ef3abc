"""All that the training loop knows of a field, and the step that both fields take."""

__all__: list[str] = []
