"""The settings of a run, and how they are read from a scene file and the command line."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import yaml
from pydantic import BaseModel, Field, ValidationError, field_validator
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from recon.calibration.settings import RefineSettings
from recon.data.limits import parse_yaml, read_yaml
from recon.data.settings import SceneSettings
from recon.errors import InputError
from recon.field.optimizer_settings import OptimizerSettings
from recon.points import PointSettings
from recon.section import Section
from recon.training.folder import belongs_to_run, moved_along
from recon.voxel import VoxelSettings

Model = Literal["voxel", "points"]  # each has a section of that name
Length = Literal["quick", "normal", "thorough"]

LENGTHS = ("train.length", "train.steps", "train.max_minutes")
PRESETS_IGNORE = ("point_rate", "coarse_to_fine", "voxel_rate")

log = logging.getLogger(__name__)


class TrainSettings(Section):
    """How long and where to train."""

    length: Length | None = None
    """Chooses `steps` and `max_minutes` to suit the capture, where they are not given. With none of the
    three, it is `normal`, and a resumed run keeps its length."""
    steps: int | None = Field(default=None, ge=1, le=10**9)
    """The number of steps. With this alone, a CPU run repeats bit for bit."""
    max_minutes: float | None = Field(default=None, gt=0, le=10**6)
    """Wall time that the whole schedule is fitted into.
    With `steps` too, whichever runs out first ends the run."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """Seeds every random choice."""
    device: str = "auto"
    """`auto` (a GPU if recon's kernels run on it), `cpu`, `cuda`, `cuda:1` or `mps`."""
    batches_per_step: int = Field(default=1, ge=1, le=1024)
    """Photos (`points`) or batches of rays (`voxel`) that each process adds into one step."""
    geometry: bool = False
    """Trades a little PSNR for truer surfaces. Use it for meshes and for measuring."""
    checkpoint_seconds: float | None = Field(default=None, gt=0)
    """Time between checkpoints. By default a minute, or longer where saving would take over 1% of the run."""

    @field_validator("device")
    @classmethod
    def _known_device(cls, device: str) -> str:
        if not re.fullmatch(r"auto|cpu|mps|cuda(:(0|[1-9][0-9]?))?", device):
            raise ValueError(
                "should be auto, cpu, cuda, cuda:N or mps"
                + _suggestion(device, ["auto", "cpu", "cuda", "mps"])
            )
        return device

    @property
    def seconds(self) -> float | None:
        """The time limit, if there is one."""
        return None if self.max_minutes is None else 60 * self.max_minutes


class Settings(Section):
    """Everything that defines a run."""

    model: Model = "points"
    """`points` trains 3D Gaussians, and `voxel` a sparse voxel grid."""
    output: Path | None = None
    """The run folder, relative to the working directory. By default `runs/<scene>-<model>`."""
    scene: SceneSettings
    train: TrainSettings = Field(default_factory=TrainSettings)
    refine: RefineSettings = Field(default_factory=RefineSettings)
    voxel: VoxelSettings = Field(default_factory=VoxelSettings)
    points: PointSettings = Field(default_factory=PointSettings)
    optimizer: OptimizerSettings = Field(default_factory=OptimizerSettings)

    @property
    def folder(self) -> Path:
        """The run folder."""
        scene = self.scene.path.resolve()
        name = scene.stem if scene.is_file() else scene.name
        if name.startswith("transforms"):
            name = scene.parent.name
        return self.output or Path("runs") / f"{name}-{self.model}"


def load_settings(
    path: str | Path | None = None,
    overrides: Iterable[str] | Mapping[str, Any] = (),
    *,
    capture: str | Path | None = None,
) -> Settings:
    """Reads a scene file, then applies overrides: `["train.steps=100"]` or `{"train.steps": 100}`.

    `capture` takes the place of the file's `scene.path`.
    """
    values: dict[str, Any] = {}
    if path is not None:
        path = Path(path).expanduser()
        values = _resolve_paths(_flatten(_read_scene_file(path), str(path)), path.parent, str(path))
        if belongs_to_run(path):  # which may be a copy, or have moved
            folder = path.parent.resolve()
            values |= moved_along(values, values.get("output") or folder, folder) | {"output": folder}
    given = overrides.items() if isinstance(overrides, Mapping) else map(_parse_override, overrides)
    changes = _resolve_paths(_flatten(dict(given), "--set"), Path(), "--set")
    if capture is not None:
        if "scene.path" in changes:
            raise InputError(f"Both {capture} and --set scene.path name the capture. Give one of them.")
        values |= _resolve_paths({"scene.path": capture}, Path(), str(capture))
    if any(changes.get(key) is not None for key in LENGTHS):
        values = {key: value for key, value in values.items() if key not in LENGTHS}
    for key in TABLES:
        if changes.get(key) and isinstance(changes[key], dict) and isinstance(values.get(key), dict):
            changes[key] = values[key] | changes[key]
    sources = dict.fromkeys(changes, "--set")
    return _validate(values | changes, sources, str(path or "the settings"))


def settings_from_dict(tree: Mapping[str, Any], source: str) -> Settings:
    """The inverse of `model_dump`, with errors that name `source`."""
    return _validate(_flatten(tree, source), {}, source)


def resolved(settings: Settings) -> Settings:
    """The same run with nothing left to the working directory."""
    paths = {key: value.expanduser().resolve() for key, value in settings.scene if isinstance(value, Path)}
    scene, output = settings.scene.model_copy(update=paths), settings.folder.expanduser().resolve()
    return settings.model_copy(update={"scene": scene, "output": output})


def warn_of_idle_settings(settings: Settings) -> None:
    for model in get_args(Model):
        section = getattr(settings, model)
        for name in section.model_dump(exclude_defaults=True):
            if model != settings.model:
                log.warning(f"{model}.{name} has no effect with model: {settings.model}")
            elif name in PRESETS_IGNORE and section.preset != "none":
                log.warning(f"{model}.{name} has no effect with {model}.preset: {section.preset}")


def as_scene_file(settings: Settings) -> str:
    """The text that `load_settings` reads as these settings."""
    unused = set(get_args(Model)) - {settings.model} - settings.model_fields_set
    return yaml.safe_dump(
        settings.model_dump(mode="json", exclude=unused), sort_keys=False, allow_unicode=True
    )


def dotted(settings: Settings) -> dict[str, Any]:
    """Every setting by its full name."""
    return _flatten(settings.model_dump(mode="json"), "the settings")


def setting_fields(section: type[BaseModel] = Settings, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """The full name and definition of every setting and section, parents first."""
    for name, info in section.model_fields.items():
        yield prefix + name, info
        if is_section(info):
            yield from setting_fields(info.annotation, f"{prefix}{name}.")  # type: ignore[arg-type]


def is_section(info: FieldInfo) -> bool:
    return isinstance(info.annotation, type) and issubclass(info.annotation, BaseModel)


FIELDS = dict(setting_fields())
TABLES = [key for key, info in FIELDS.items() if get_origin(info.annotation) is dict]  # their keys are free


def _accepts(key: str, kind: type) -> bool:
    annotation = FIELDS[key].annotation if key in FIELDS else None
    return _mentions(annotation, kind)


def _mentions(annotation: object, kind: type) -> bool:
    return annotation is kind or any(_mentions(argument, kind) for argument in get_args(annotation))


def _read_scene_file(path: Path) -> Mapping[str, Any]:
    if path.is_dir():
        raise InputError(
            f"{path} is a folder, and --config takes a YAML file. Give a capture or a run without --config."
        )
    tree = read_yaml(path)
    if not isinstance(tree, dict):
        raise InputError(f"{path} holds no settings. It needs at least `scene: {{path: ...}}`.")
    return tree


def _parse_override(text: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not key:
        raise InputError(f"--set {text}: write key=value, such as train.steps=2000.")
    if _accepts(key, Path) and value != "null":
        return key, value  # a file name is not YAML: "007" and "a #1" stay as they are
    return key, parse_yaml(value, f"--set {key}")


def _flatten(tree: Mapping[Any, Any], source: str, prefix: str = "") -> dict[str, Any]:
    """Turns sections into dotted names, and refuses names that do not exist."""
    values: dict[str, Any] = {}
    for name, value in tree.items():
        key = f"{prefix}{name}"
        table = next((table for table in TABLES if key.startswith(f"{table}.")), None)
        if table is not None:
            values[table] = values.get(table, {}) | {key.removeprefix(f"{table}."): value}
            continue
        if key not in FIELDS:
            raise InputError(f"{source}: {_unknown(key)}")
        if not is_section(FIELDS[key]):
            found = {key: value}
        elif isinstance(value, Mapping | None):
            found = _flatten(value or {}, source, f"{key}.")
        else:
            first = next(other for other in FIELDS if other.startswith(f"{key}."))
            raise InputError(
                f"{source}: {key} is a section, not a value. Set what is in it, such as {first}."
            )
        if twice := found.keys() & values.keys():
            raise InputError(f"{source}: {min(twice)} is set twice. Remove one of the two.")
        values |= found
    return values


def _unknown(key: str) -> str:
    section, _, name = key.rpartition(".")
    siblings = {other.rpartition(".")[2]: other for other in FIELDS if other.rpartition(".")[0] == section}
    anywhere = {other.rpartition(".")[2]: other for other in reversed(FIELDS)}
    searches = [(siblings, name, 0.8), (anywhere, name, 0.9), (siblings, name, 0.6), (anywhere, name, 0.7)]
    for names, word, cutoff in [({other: other for other in FIELDS}, key, 0.95), *searches]:
        if nearest := get_close_matches(word.lower(), names, n=1, cutoff=cutoff):
            return f"there is no setting {key}. Did you mean {names[nearest[0]]}?"
    valid = siblings or [other for other in FIELDS if "." not in other]
    return f"there is no setting {key}. Choose from: {', '.join(valid)}."


def _suggestion(word: str, choices: Iterable[str]) -> str:
    nearest = get_close_matches(word.lower(), list(choices), n=1)
    return f" (did you mean {nearest[0]}?)" if nearest else ""


def _resolve_paths(values: dict[str, Any], base: Path, source: str) -> dict[str, Any]:
    result = dict(values)
    for key, value in values.items():
        if value is None or not _accepts(key, Path):
            continue
        if not isinstance(value, str | Path) or value == "":
            raise InputError(f"{source}: {key} should be a path, not {value!r}. Write the name, in quotes.")
        try:
            result[key] = ((Path() if key == "output" else base) / Path(value).expanduser()).resolve()
        except (RuntimeError, ValueError, OSError) as error:
            raise InputError(f"{source}: {key} is not a usable path ({value!r}): {error}") from None
    return result


def _validate(values: dict[str, Any], sources: dict[str, str], file: str) -> Settings:
    tree: dict[str, Any] = {"scene": {}}
    for key, value in values.items():
        if isinstance(value, bool) and not _accepts(key, bool):
            value = str(value).lower()  # pydantic would take it for the number 1
        if isinstance(value, str) and _accepts(key, int):
            with suppress(ValueError):
                value = float(value)  # YAML leaves 2e4 as text
        *sections, name = key.split(".")
        branch = tree
        for section in sections:
            branch = branch.setdefault(section, {})
        branch[name] = value
    try:
        return Settings.model_validate(tree)
    except ValidationError as error:
        problems: dict[str, list[ErrorDetails]] = {}
        for problem in error.errors():
            names = (".".join(map(str, problem["loc"][:n])) for n in range(len(problem["loc"]), 0, -1))
            problems.setdefault(next(name for name in names if name in FIELDS), []).append(problem)
        lines = [
            f"{sources.get(key, file)}: {_explain(key, values, found)}" for key, found in problems.items()
        ]
        raise InputError("\n".join(lines)) from None


def _explain(key: str, values: dict[str, Any], problems: list[ErrorDetails]) -> str:
    """One sentence for one setting. A union of types gives a problem for each of them."""
    if key not in values and problems[0]["type"] == "missing":
        return f"{key} is missing. {' '.join((FIELDS[key].description or '').split())}".strip()
    reasons = dict.fromkeys(re.sub(r"^(Value error, |Input )", "", problem["msg"]) for problem in problems)
    if key not in values:
        return f"{key}: {'; or '.join(reasons)}."
    expected = " ".join(str(problem.get("ctx", {}).get("expected", "")) for problem in problems)
    hint = _suggestion(str(values[key]), re.findall(r"'([^']+)'", expected))
    return f"{key} cannot be {values[key]!r:.80}: {'; or '.join(reasons)}{hint}."
