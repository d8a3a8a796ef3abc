"""The one error that is the user's to fix."""

__all__ = ["InputError"]


class InputError(ValueError):
    """A mistake in a file or setting. The message names it and the cure; commands exit with status 2."""
