"""Brings the state of an older checkpoint up to the present format.

To change the format, raise `VERSION` in checkpoint.py, convert older states here, and run
scripts/generate/make_checkpoint_fixtures.py. The tests open, render and resume each version's fixture.
"""

import torch

from recon.calibration.corrections import Corrections
from recon.field.protocol import State


def migrated(state: State) -> State:
    if state["version"] == 1:
        state = _from_version_1(state)
    return _from_version_2(state) if state["version"] == 2 else state


def _from_version_2(state: State) -> State:
    learner = _point_learner(state) if state["settings"]["model"] == "points" else _voxel_learner(state)
    return state | {"version": 3, "learner": learner}


def _voxel_learner(state: State) -> State:
    """Version 2 had cells of one size, which changed by a plan, and each voxel counted its own steps."""
    old, step = state["learner"], state["position"]["step"]
    cells, lattice = len(old["field"]["cells"]), old["lattice"]
    if not state["settings"]["optimizer"].get("per_row_steps"):
        for table in lattice["tables"]["params"].values():
            table["state"].pop("row_steps", None)
    return old | {
        "field": old["field"] | {"levels": torch.zeros(cells, dtype=torch.uint8)},
        "lattice": lattice | {"tallies": torch.zeros(cells, 4)},
        "last_change": step,
        "rays": step * old["batch_rays"] * state["settings"]["train"]["batches_per_step"],
        "tallied_rays": 0,
    }


def _point_learner(state: State) -> State:
    """Version 2 had no strategies, and kept their state beside the cloud's."""
    old = state["learner"]
    name, keys, measured = "DefaultStrategy", ["first_count", "ages", "history", "log_scale_limits"], []
    if state["settings"]["points"].get("preset") == "3dgs":
        name, keys, measured = "PublishedStrategy", [], [0, 2]  # the gradients' lengths and the views
    table = old["statistics"]
    return {key: old[key] for key in ("field", "optimizer", "awaiting_harmonics")} | {
        "background": old.get("surround", 0),
        "statistics": {"steps": old["gathered"], "table": table, "measured": table[:, measured]},
        "strategy": {"name": name, "state": {key: old[key] for key in ["clones", "splits", "prunes", *keys]}},
    }


def _from_version_1(state: State) -> State:
    """Version 1 fixed its schedules by the length in the settings, and took a minute for 3,000 batches."""
    learner, settings = dict(state["learner"]), dict(state["settings"])
    train = settings["train"]
    steps = train["steps"] or 3000 * train["max_minutes"]
    batches = steps * train["batches_per_step"] if train["steps"] else steps
    if settings["model"] == "points":
        settings["points"] = {"antialiased": False} | settings["points"]  # it had no other mode
        interval = round(100 * max(batches / 3000, 1) ** 0.3)
        learner["gathered"] = (state["position"]["step"] - 1) % interval + 1
        learner["ages"] = learner["history"].new_zeros(len(learner["history"]))
        learner["optimizer"] = learner["optimizer"] | {
            "multipliers": list(map(_centred, learner["optimizer"]["multipliers"]))
        }
    else:
        learner["planned_batches"] = round(batches)
    corrections = Corrections().to_state()
    return state | {"version": 2, "settings": settings, "learner": learner, "corrections": corrections}


def _centred(multipliers: State) -> State:
    """Their mean is now a part of the base rates."""
    return multipliers | {"values": multipliers["values"] / multipliers["values"].mean()}
