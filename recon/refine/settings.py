"""The `refine` section of a scene file."""

from typing import Literal, Self

from recon.section import Section

Choice = Literal["auto"] | bool


class RefineSettings(Section):
    """What a survey of the photos may correct before training. `auto` corrects what it finds wrong."""

    poses: Choice = "auto"
    """Each training camera's position and direction."""
    lens: Choice = "auto"
    """Each physical camera's focal lengths, centre and radial distortion."""
    exposure: Choice = "auto"
    """Each photo's exposure and white balance, and each physical camera's vignette and response."""
    outliers: Choice = "auto"
    """Leaves out what only some photos show, such as people and cars."""

    def decided(self, cameras: Choice, exposure: Choice, outliers: Choice) -> Self:
        """With these in the place of `auto`."""
        found = {"poses": cameras, "lens": cameras, "exposure": exposure, "outliers": outliers}
        return self.model_copy(update={name: found[name] for name, choice in self if choice == "auto"})
