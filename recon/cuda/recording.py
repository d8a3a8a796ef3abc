"""The launches of one step, kept so that later steps can repeat them as a CUDA graph."""

import ctypes
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor

from recon.cuda import devices, driver
from recon.cuda.errors import CudaError
from recon.cuda.launching import block_size
from recon.kernels.structs import layout, pack


class Recording:
    """It holds only recon's own kernels, and keeps their tensors alive."""

    def __init__(self) -> None:
        self._launches: list[driver.Launch] = []
        self._structs: dict[str, list[tuple[int, Any]]] = defaultdict(list)  # by type, with their launch
        self._changed: set[int] = set()
        self._outputs: dict[int, Tensor] = {}
        self._graph: driver.Graph | None = None
        self.refusal: str | None = None  # why the driver would not make a graph of it

    def __len__(self) -> int:
        return len(self._launches)

    def add(self, launch: driver.Launch) -> None:
        struct = type(launch.arguments.struct).from_buffer_copy(launch.arguments.struct)
        self._index(struct)
        self._launches.append(launch._replace(arguments=launch.arguments._replace(struct=struct)))
        self._outputs |= {id(tensor): tensor for tensor in launch.arguments.outputs}

    def _index(self, struct: ctypes.Structure) -> None:
        name = type(struct).__name__
        self._structs[name].append((len(self._launches), struct))
        for member in layout(name).nested:
            self._index(getattr(struct, member))

    def edit(self, name: str) -> list[Any]:
        """Every struct of this type, nested ones too. The next replay sees what is written to them."""
        self._changed.update(index for index, _ in self._structs[name])
        return [struct for _, struct in self._structs[name]]

    def set(self, name: str, **members: Any) -> None:
        for struct in self.edit(name):
            for member, value in members.items():
                setattr(struct, member, value)

    def replay(self) -> None:
        """As a graph, or launch by launch if the driver will not make one."""
        if self._graph is None and self.refusal is None:
            self._changed.clear()
            try:
                self._graph = driver.Graph(self._launches)
            except CudaError as error:
                self.refusal = str(error)
        if self._graph is None:
            for launch in self._launches:
                driver.enqueue(*launch)
        else:
            self._graph.launch(self._changed)
        self._changed.clear()
        torch.autograd.graph.increment_version(self._outputs.values())


@contextmanager
def recorded() -> Iterator[Recording]:
    """This thread's launches run as usual, and are noted."""
    recording = Recording()
    token = devices.listener.set(recording.add)
    try:
        yield recording
    finally:
        devices.listener.reset(token)


@cache
def replays_work(device: torch.device) -> bool:
    """Whether a graph that is edited between replays does what plain launches do. Warns once if not."""
    try:
        if torch.equal(_adam_steps(device, replayed=True), _adam_steps(device, replayed=False)):
            return True
        problem = "a replay gave other results"
    except (CudaError, AttributeError) as error:  # an old driver lacks the functions
        problem = str(error)
    warnings.warn(
        f"CUDA graphs failed their self-check on {device}, so recon launches its kernels one by one, "
        f"which is slower on small scenes: {problem}",
        stacklevel=2,
    )
    return False


def _adam_steps(device: torch.device, replayed: bool) -> Tensor:
    """Two launches, the second of which reads what the first wrote, with another step size each time."""
    tables = torch.linspace(0.1, 1, 6 * 1024, dtype=torch.float32, device=device).view(6, -1)

    def launch_both(step_size: float) -> None:
        rule = pack("AdamRuleArgs", device, step_size=step_size, gain1=1, gain2=1, beta2=0.5, eps=1)
        rule.struct.shrink_before = rule.struct.shrink_after = 1
        for (param, exp_avg, exp_avg_sq), grad in ((tables[:3], tables[3]), (tables[3:], tables[0])):
            members = {"param": param, "exp_avg": exp_avg, "exp_avg_sq": exp_avg_sq, "grad": grad}
            arguments = pack("AdamArgs", device, **members, row_count=len(param), width=1, rule=rule)
            devices.launch("adam", "adam_flat", arguments, 1, block_size("adam"))

    with recorded() as recording:
        launch_both(0.1)
    for step_size in (0.2, 0.3, 0.4):
        if replayed:
            recording.set("AdamRuleArgs", step_size=step_size)
            recording.replay()
        else:
            launch_both(step_size)
    if recording.refusal:
        raise CudaError(recording.refusal)
    return tables
