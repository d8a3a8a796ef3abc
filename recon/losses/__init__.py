"""What a field is trained on."""

__all__: list[str] = []
