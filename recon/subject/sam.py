"""Silhouettes from SAM 2.1 (Ravi et al. 2024), prompted with the subject's surface as a view shows it."""

import hashlib
import logging
import os
from collections.abc import Sequence
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate
from tqdm import tqdm

from recon.errors import InputError
from recon.subject.hull import gaps_to
from recon.subject.picture import Picture

VARIABLE, MODEL = "RECON_SUBJECT_MODEL", "facebook/sam2.1-hiera-tiny"
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of its training images
INSIDE, OUTSIDE = 6, 4  # prompts
MARGIN = 0.3  # from a prompt to the guess's outline, as a share of the most that there is
AGREEMENT = 0.6  # the intersection over union under which a mask is of something else

log = logging.getLogger(__name__)


class Sam:
    def __init__(self, model: Any) -> None:
        self._model, self._side = model, model.config.prompt_encoder_config.image_size
        self._embeddings: dict[bytes, list[Tensor]] = {}  # of the last pictures, for the next click

    @staticmethod
    def if_installed() -> "Sam | None":
        name = os.environ.get(VARIABLE) or MODEL
        if name == "none":
            return None
        if find_spec("transformers") is None:
            log.info("Finding the subject by geometry alone. For SAM 2.1: pip install '.[subject]'")
            return None
        return _pretrained(name)

    def corrected(self, pictures: Sequence[Picture], guesses: Sequence[Tensor]) -> list[Tensor]:
        """Each (H, W) guess becomes the model's mask that is most like it, or stays if none is."""
        earlier, self._embeddings, masks = self._embeddings, {}, []
        for picture, guess in zip(
            tqdm(pictures, "Segmenting", leave=False, disable=None), guesses, strict=True
        ):
            key = hashlib.blake2b(picture.color.numpy().tobytes()).digest()
            self._embeddings[key] = embedding = earlier.pop(key, None) or self._embedded(picture.color)
            masks.append(self._most_like(embedding, guess) if guess.any() else guess)
        agreed = sum(mask is not guess for mask, guess in zip(masks, guesses, strict=True))
        log.info("SAM outlined the subject in %d of %d views (%s)", agreed, len(masks), VARIABLE)
        return masks

    @torch.no_grad()
    def _embedded(self, color: Tensor) -> list[Tensor]:
        image = ((color - color.new_tensor(MEAN)) / color.new_tensor(DEVIATION)).permute(2, 0, 1)[None]
        return self._model.get_image_embeddings(interpolate(image, (self._side,) * 2, mode="bilinear"))

    @torch.no_grad()
    def _most_like(self, embedding: list[Tensor], guess: Tensor) -> Tensor:
        scale, pixels = self._side / torch.tensor(guess.shape[::-1]), guess.nonzero().flip(1)
        low, high = pixels.amin(0), pixels.amax(0) + 1
        in_box = torch.zeros_like(guess)
        in_box[low[1] : high[1], low[0] : high[0]] = True
        inside, outside = _spread(gaps_to(~guess), INSIDE), _spread(gaps_to(guess) * in_box, OUTSIDE)
        points = {
            "input_points": (torch.cat([inside, outside]) * scale)[None, None],
            "input_labels": torch.tensor([1] * len(inside) + [0] * len(outside))[None, None],
        }
        box = {"input_boxes": torch.cat([low * scale, high * scale])[None, None]}
        outputs = (
            self._model(image_embeddings=embedding, **prompt) for prompt in (points, box, points | box)
        )
        logits = torch.cat([output.pred_masks[0] for output in outputs], 1)
        masks = interpolate(logits, guess.shape, mode="bilinear")[0] > 0
        overlaps = (masks & guess).sum((1, 2)) / (masks | guess).sum((1, 2))
        return masks[overlaps.argmax()] if overlaps.max() >= AGREEMENT else guess


@lru_cache(maxsize=1)
def _pretrained(name: str) -> Sam:
    try:
        from transformers import Sam2Config, Sam2Model

        # The hub's model is for videos too. Read as it is, its configuration draws a warning.
        config = Sam2Config.from_dict(Sam2Config.get_config_dict(name)[0])
        return Sam(Sam2Model.from_pretrained(name, config=config, use_safetensors=True))
    except (ImportError, OSError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"Cannot load {name} to find the subject: {reason} Set {VARIABLE} to a folder with SAM 2.1, "
            "or to none to go by geometry alone."
        ) from None


def _spread(gaps: Tensor, most: int) -> Tensor:
    """(N, 2): centres of pixels that are well clear of the outline, and as far apart as can be."""
    rows, columns = (gaps > MARGIN * gaps.max()).nonzero().unbind(1)
    pixels, room = torch.stack([columns, rows], 1) + 0.5, gaps[rows, columns]
    chosen, apart = [], torch.full_like(room, 1e9)
    for _ in range(min(most, len(pixels))):
        chosen.append(int((apart * room).argmax()))
        apart = apart.minimum((pixels - pixels[chosen[-1]]).norm(dim=1))
    return pixels[chosen]
