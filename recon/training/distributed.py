"""Training one scene on several processes, through torch.distributed."""

import io
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeVar
from uuid import uuid4

import torch
import torch.distributed as dist
from torch import Tensor

from recon.errors import InputError
from recon.field.ranks import Ranks

T = TypeVar("T")


class DistributedRanks(Ranks):
    """The ranks of the default process group. CPU tensors travel by gloo, and CUDA tensors by NCCL."""

    def __init__(self) -> None:
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self.bytes_sent = 0.0  # by this rank, if the collectives run as rings

    def sum(self, tensor: Tensor) -> None:
        packed = tensor.contiguous()
        dist.all_reduce(packed, dist.ReduceOp.MAX if packed.dtype == torch.bool else dist.ReduceOp.SUM)
        if packed is not tensor:
            tensor.copy_(packed)
        self.bytes_sent += 2 * tensor.nbytes * (self.size - 1) / self.size

    @torch.no_grad()
    def sum_rows(self, rows: Tensor, tensors: Sequence[Tensor]) -> Tensor:
        union = self._gather(rows[rows >= 0]).unique()
        if len(union) == 0:
            return union
        for dtype in dict.fromkeys(tensor.dtype for tensor in tensors):
            group = [tensor for tensor in tensors if tensor.dtype == dtype]
            sizes = [len(union) * tensor[0].numel() for tensor in group]
            packed = group[0].new_empty(sum(sizes))  # one message, not one a tensor
            parts = [
                part.view(len(union), *tensor.shape[1:])
                for part, tensor in zip(packed.split(sizes), group, strict=True)
            ]
            for tensor, part in zip(group, parts, strict=True):
                torch.index_select(tensor, 0, union, out=part)
            self.sum(packed)
            for tensor, part in zip(group, parts, strict=True):
                tensor.index_copy_(0, union, part)
        return union

    def passed(self, compute: Callable[[], T], source: int, target: int) -> T | None:
        if source == target or self.rank not in (source, target):
            return super().passed(compute, source, target)
        if self.rank == source:
            torch.save(compute(), buffer := io.BytesIO())
            dist.send(torch.tensor(buffer.tell()), target)
            dist.send(torch.frombuffer(buffer.getbuffer(), dtype=torch.uint8), target)
            self.bytes_sent += buffer.tell()
            return None
        dist.recv(length := torch.tensor(0), source)
        dist.recv(torch.frombuffer(data := bytearray(int(length)), dtype=torch.uint8), source)
        return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)

    def _gather(self, rows: Tensor) -> Tensor:
        """Every rank's rows, one list after another."""
        counts = rows.new_zeros(self.size)
        counts[self.rank] = len(rows)
        self.sum(counts)
        lengths = counts.tolist()
        if max(lengths) == 0:
            return rows
        padded = torch.nn.functional.pad(rows, (0, max(lengths) - len(rows)))
        gathered = [torch.empty_like(padded) for _ in lengths]
        dist.all_gather(gathered, padded)
        self.bytes_sent += padded.nbytes * (self.size - 1)
        return torch.cat([part[:length] for part, length in zip(gathered, lengths, strict=True)])


def launched_rank() -> int:
    """This process's rank under torchrun, and 0 without it."""
    return int(os.environ["RANK"]) if _launched() else 0


def _launched() -> bool:
    return "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


@contextmanager
def join_ranks(device: torch.device) -> Iterator[Ranks]:
    """The caller's process group, or else the one that torchrun describes, or else this process alone."""
    if dist.is_available() and dist.is_initialized():
        yield DistributedRanks()
    elif not _launched():
        yield Ranks()
    else:
        store, rank, size = next(dist.rendezvous("env://"))
        store = _fresh_namespace(store, rank, size)
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, store=store, rank=rank, world_size=size)
        try:
            yield DistributedRanks()
        except RuntimeError as error:
            if not isinstance(error, dist.DistError) and "gloo" not in str(error):
                raise
            raise ConnectionError(f"Rank {rank} lost touch with another rank: {error}") from error
        time.sleep(0.1)  # torch 2.6 deadlocks if gloo's threads still need the GIL to free their last tensors
        dist.destroy_process_group()  # not after an error: it could wait for a dead rank


def _fresh_namespace(store: dist.Store, rank: int, size: int) -> dist.Store:
    """torchrun's store outlives a restart, and with it the addresses of dead ranks.

    Machines count restarts differently, so rank 0 names a new part of the store, and offers it to each
    rank under a key that only the living process can have made up.
    """
    if rank > 0:
        nonce = uuid4().hex
        store.set(f"recon/hello/{rank}", nonce)
        name = store.get(f"recon/offer/{nonce}").decode()
        store.set(f"recon/{name}/joined/{rank}", "")
    else:
        name, deadline = uuid4().hex, time.monotonic() + dist.default_pg_timeout.total_seconds()
        for other in range(1, size):
            while not store.check([f"recon/{name}/joined/{other}"]):
                if time.monotonic() > deadline:
                    raise TimeoutError(f"Rank {other} never joined the others.")
                store.set(f"recon/offer/{store.get(f'recon/hello/{other}').decode()}", name)
                time.sleep(0.01)
    return dist.PrefixStore(f"recon/{name}", store)


class Orders(NamedTuple):
    """What follows a step."""

    progress: float = 0.0
    save: bool = False
    signal: int = 0


def agree(ranks: Ranks, mine: Orders) -> Orders:
    """Rank 0's clock decides for all, and a signal to any rank stops all."""
    if ranks.size == 1:
        return mine
    votes = torch.tensor(mine if ranks.rank == 0 else Orders(signal=mine.signal), dtype=torch.float64)
    dist.all_reduce(votes, dist.ReduceOp.MAX)
    progress, save, signal = votes.tolist()
    return Orders(progress, bool(save), int(signal))


def wait_for_all(ranks: Ranks) -> None:
    agree(ranks, Orders())  # unlike `dist.barrier`, it leaves the GPU alone


def from_first_rank(ranks: Ranks, compute: Callable[[], T]) -> T:
    """Rank 0 computes tensors and plain values; every rank gets them, or the same `InputError`."""
    if ranks.size == 1:
        return compute()
    buffer = io.BytesIO()
    if ranks.rank == 0:
        try:
            torch.save({"value": compute()}, buffer)
        except InputError as error:
            torch.save({"error": str(error)}, buffer)
    length = torch.tensor(buffer.tell())
    dist.broadcast(length, 0)
    data = bytearray(int(length)) if ranks.rank else buffer.getbuffer()
    dist.broadcast(torch.frombuffer(data, dtype=torch.uint8), 0)
    message = torch.load(io.BytesIO(data), weights_only=True)
    if "error" in message:
        raise InputError(message["error"])
    return message["value"]
