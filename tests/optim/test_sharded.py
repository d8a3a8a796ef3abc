"""DTensors, FSDP2 and torch.distributed.checkpoint."""

import copy
import os
from datetime import timedelta

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch import distributed, nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor, init_device_mesh

from recon.optim import MaskedAdam, PerPointAdam
from tests.optim.test_torch_behaviour import BUILDERS, masked_with_bound_rate, masked_with_rates, start, train


def checkpointed(model, optimizer, into_model, into_optimizer, folder, options=None):
    def state_of(*owners):
        names = "model_state_dict", "optim_state_dict"
        return dict(zip(names, get_state_dict(*owners, options=options), strict=True))

    dcp.save(state_of(model, optimizer), checkpoint_id=folder)
    dcp.load(state := state_of(into_model, into_optimizer), checkpoint_id=folder)
    set_state_dict(into_model, into_optimizer, **state, options=options)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("build", [masked_with_rates, masked_with_bound_rate])
@pytest.mark.parametrize("has_rates", [False, True])
@pytest.mark.parametrize("flat", [False, True])
def test_a_distributed_checkpoint_keeps_the_voxel_rates_and_the_moments(build, has_rates, flat, tmp_path):
    model, fresh = nn.ParameterList([start()]), nn.ParameterList([torch.zeros(6, 4)])
    train(optimizer := build(list(model)))
    per_row_steps = optimizer.defaults["per_row_steps"]
    resumed = build(list(fresh)) if has_rates else MaskedAdam(fresh, per_row_steps=per_row_steps)
    checkpointed(
        model, optimizer, fresh, resumed, tmp_path, StateDictOptions(flatten_optimizer_state_dict=flat)
    )
    assert torch.equal(train(resumed), train(optimizer))


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_distributed_checkpoint_of_the_first_release_loads(tmp_path):
    model, fresh = nn.ParameterList([start()]), nn.ParameterList([start()])
    fresh[0].data.copy_(train(optimizer := masked_with_rates(list(model))))
    saved, resumed = get_state_dict(model, optimizer)[1], masked_with_rates(list(fresh))
    (group,) = saved["param_groups"]
    group["skip_nonfinite"] = False
    assert len(group) == 8, "a key that the release lacks would be missing from its checkpoints"
    dcp.save(saved, checkpoint_id=tmp_path)
    state = get_state_dict(fresh, resumed)[1]
    dcp.load(state, checkpoint_id=tmp_path)
    set_state_dict(fresh, resumed, model_state_dict=fresh.state_dict(), optim_state_dict=state)
    assert torch.equal(train(resumed), train(optimizer))


def shards_step_as_the_whole(mesh, build, placement, rows):
    param = nn.Parameter(distribute_tensor(start((rows, 4)), mesh, [placement]))
    sharded, plain = build([param]), build([other := nn.Parameter(start((rows, 4)))])
    for step, visible in enumerate([None, torch.arange(rows) != 1, torch.tensor([rows - 1, 0, 0])]):
        other.grad = torch.randn(rows, 4)
        param.grad = DTensor.from_local(other.grad / 2, mesh, [Partial()])
        if step:
            param.grad = param.grad.redistribute(mesh, [placement])
        for optimizer in (sharded, plain):
            optimizer.step(**({"visible": visible} if isinstance(plain, MaskedAdam | PerPointAdam) else {}))
        sharded.load_state_dict(copy.deepcopy((plain if step else sharded).state_dict()))
    torch.testing.assert_close(param.full_tensor(), other)


def fsdp_trains_and_resumes(mesh, build, folder):
    def steps(model, optimizer):
        for _ in range(2):
            model(start()).square().sum().backward()
            optimizer.step()
            optimizer.zero_grad()

    plain = nn.Linear(4, 5)
    first, second = (fully_shard(model, mesh=mesh) for model in (copy.deepcopy(plain), nn.Linear(4, 5)))
    optimizers = [build(list(model.parameters())) for model in (plain, first, second)]
    steps(plain, optimizers[0])
    steps(first, optimizers[1])
    checkpointed(first, optimizers[1], second, optimizers[2], folder)
    steps(plain, optimizers[0])
    steps(second, optimizers[2])
    torch.testing.assert_close(
        [param.full_tensor() for param in second.parameters()], list(plain.parameters())
    )


def on_each_rank(rank, folder):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    distributed.init_process_group(
        "gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2, timeout=timedelta(seconds=120)
    )
    mesh = init_device_mesh("cpu", (2,))
    for build in BUILDERS:
        for placement, rows in [(Shard(0), 5), (Shard(0), 1), (Replicate(), 3), (Shard(1), 3)]:
            if build is masked_with_rates and placement == Shard(1):
                with pytest.raises(ValueError, match="needs whole rows"):
                    shards_step_as_the_whole(mesh, build, placement, rows)
            else:
                shards_step_as_the_whole(mesh, build, placement, rows)
        fsdp_trains_and_resumes(mesh, build, folder / build.__name__)
    distributed.barrier()
    os._exit(0)  # the mesh keeps gloo's threads alive, and they can abort an interpreter that is finalising


@pytest.mark.skipif(torch.__version__ < "2.7", reason="its FSDP2 does not run on a CPU")
def test_two_ranks_train_their_shards_as_one_process_trains_the_whole(tmp_path):
    torch.multiprocessing.spawn(on_each_rank, (tmp_path,), nprocs=2)
