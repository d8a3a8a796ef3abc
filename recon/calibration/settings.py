"""The `refine` section of a scene file."""

from typing import Literal, Self

from recon.section import Section

Choice = Literal["auto"] | bool


class RefineSettings(Section):
    """What is corrected before training. `auto` keeps a correction only if the photos bear it out."""

    poses: Choice = "auto"
    """Each training camera's position and direction."""
    lens: Choice = "auto"
    """Each physical camera's focal lengths, centre and radial distortion."""
    exposure: Choice = "auto"
    """Each photo's exposure and white balance, and each physical camera's vignette and response."""
    outliers: Choice = "auto"
    """Leaves out what only some photos show, such as people and cars."""

    def decided(self, answer: bool) -> Self:
        """With that in the place of `auto`."""
        return self.model_copy(update={name: answer for name, choice in self if choice == "auto"})
