"""What a field is trained on. docs/losses.md says how to add a loss of your own."""

from recon.field.loss import Loss, LossInputs

__all__ = ["Loss", "LossInputs"]
