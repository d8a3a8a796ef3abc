"""Places photos in rounds, each of which spends more on those that are still left, and writes the model."""

import json
import os
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pycolmap
from pycolmap import Reconstruction

from recon.sfm import checks
from recon.sfm.features import MOST_FEATURES
from recon.sfm.gps import Fixes, fit_to_fixes, read_fixes
from recon.sfm.graph import ViewGraph
from recon.sfm.job import DOUBTS_FILE, ORIGIN_FILE, Job, announce
from recon.sfm.keyframes import choose_keyframes, pairs_between
from recon.sfm.lenses import better_lenses
from recon.sfm.mapping import add_frames, completed, map_in_turn, map_together, size
from recon.sfm.pairs import Pairing

FIRST_FEATURES, BETWEEN_FEATURES = 2500, 1200
PLACED_ENOUGH = 0.9
LARGE = 200  # photos. Placing more one by one is slow, and is left for where half are lost
CONTRADICTING = 0.15  # the share of matches. Sound captures have about 0.01
FEW = 0.25  # a model of fewer of the photos is no evidence against another


def run(job: Job) -> None:
    os.chdir(job.work)  # on Windows, pycolmap opens only ASCII paths
    pycolmap.logging.logtostderr = True
    pycolmap.set_random_seed(0)
    cv2.setNumThreads(1)  # each thread has a photo of its own
    fixes, count = read_fixes(job.photos), len(job.photos)
    graph = ViewGraph(job, Path("features"), use_masks=True)
    model = _place(graph, fixes)
    if size(model) < PLACED_ENOUGH * count and any(photo.mask for photo in job.photos):
        announce(f"Placed only {size(model)} of {count} photos, so trying without their masks")
        whole = ViewGraph(job, Path("unmasked"), use_masks=False)
        other = _place(whole, fixes)
        if size(other) > size(model) and (size(model) < FEW * count or checks.turn_alike(model, other)):
            graph, model = whole, other
    if size(model) and (better := better_lenses(model)):
        finding, sample = better
        announce(finding)
        graph = graph.with_lenses_of(sample)
        model = completed(graph, sample)
    if size(model):
        _write(model, graph, fixes, Path("sparse", "0"))


def _place(graph: ViewGraph, fixes: Fixes) -> Reconstruction:
    keyframes = choose_keyframes(graph)
    pairing = Pairing(graph, keyframes, fixes.places)
    graph.match(pairing.first(), FIRST_FEATURES)
    announce("Placing cameras")
    model = completed(graph, map_together(graph), is_rough=True)
    if stragglers := sorted(set(keyframes) - _placed(model)):
        kind = "photos" if len(keyframes) == graph.count else "keyframes"
        announce(f"Placed {size(model)} of {len(keyframes)} {kind}, so looking harder at the others")
        graph.match(pairing.for_stragglers(stragglers), MOST_FEATURES)
        announce("Placing cameras")
        model = completed(graph, model)
    worth = partial(_worth, graph=graph, keyframes=keyframes)
    if worth(model) < min(PLACED_ENOUGH * graph.count, max(LARGE, graph.count / 2)):
        announce("Placing cameras one by one")
        model = max(model, completed(graph, map_in_turn(graph)), key=worth)
    if size(model) and (pairs := pairs_between(keyframes, _placed(model))):
        graph.match(pairs, BETWEEN_FEATURES)
        frames = sorted({frame for frame, _ in pairs})
        announce("Placing the frames between keyframes", len(frames))
        add_frames(graph, model, frames)
    if size(model) and (fault := _fault(model, graph)):
        announce(f"The poses of {size(model)} photos were rejected: {fault}")
        return Reconstruction()
    return model


def _worth(model: Reconstruction, graph: ViewGraph, keyframes: list[int]) -> float:
    """Its keyframes and the frames that follow them, less the share of its matches that contradict it."""
    if not size(model):
        return 0
    photos = np.diff([*keyframes, graph.count])[np.isin(keyframes, list(_placed(model)))].sum()
    return float(photos) * (1 - checks.contradicting(model, graph.loaded().correspondence_graph))


def _fault(model: Reconstruction, graph: ViewGraph) -> str | None:
    """A wrong model is worse than none."""
    matches = graph.loaded().correspondence_graph
    if checks.only_turns(model, matches):
        return "the camera only turned on the spot"
    if checks.is_flimsy(model) and (
        2 * size(model) < graph.count or checks.contradicting(model, matches) > CONTRADICTING
    ):
        return "they rest on few points, and the other matches do not bear them out"
    return None


def _placed(model: Reconstruction) -> set[int]:
    return {key - 1 for key in model.reg_image_ids()}


def _write(model: Reconstruction, graph: ViewGraph, fixes: Fixes, folder: Path) -> None:
    folder.mkdir(parents=True)
    doubts = []
    if checks.is_flimsy(model):
        doubts.append("The poses rest on few points, and may be wrong. Add photos, or some texture.")
    share = checks.contradicting(model, graph.loaded().correspondence_graph)
    if share > CONTRADICTING:
        doubts.append(
            f"{share:.0%} of the matches contradict the poses, which may be wrong. Parts of the scene may "
            "look alike or have moved, or the lens may need another model (`recon poses --lens`)."
        )
    fit = fit_to_fixes(model, fixes)
    if fit and fit.contradicts_model:
        doubts.append(
            f"The cameras are about {fit.error:.0f} m from their GPS positions, so either those or the "
            "poses are wrong. Look at the cameras in TensorBoard."
        )
    if fit and fit.is_sure:
        model.transform(fit.metres_from_model)
        origin = dict(zip(("latitude", "longitude", "altitude"), fixes.origin, strict=True))
        (folder / ORIGIN_FILE).write_text(json.dumps(origin, indent=2), encoding="utf-8")
        announce(f"The scene is in metres. Its cameras are about {fit.error:.1f} m from their GPS positions")
    elif fixes.places:
        announce("The GPS positions are too rough for a capture of this size, so its unit is arbitrary")
    if doubts:
        (folder / DOUBTS_FILE).write_text(json.dumps({"doubts": doubts}, indent=2), encoding="utf-8")
    _color(model, graph)
    model.write_binary(folder)


def _color(model: Reconstruction, graph: ViewGraph) -> None:
    """Each point as the mean of its features."""
    sums = np.zeros((max(model.point3D_ids()) + 1, 4))
    for key in model.reg_image_ids():
        image = model.image(key)
        points = [seen.point3D_id for seen in image.get_observation_points2D()]
        sums[points, :3] += graph.features(key - 1).colors[image.get_observation_point2D_idxs()]
        sums[points, 3] += 1
    colors = (sums[:, :3] / sums[:, 3:].clip(1)).round().astype(np.uint8)
    for key, point in model.points3D.items():
        point.color = colors[key]
