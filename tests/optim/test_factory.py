import logging
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from torch import nn

from recon import optim
from recon.optim import add_different_lr, add_weight_decay, create_optimizer, create_optimizer_params_group
from recon.optim.factory import CHOICES


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embedding = nn.Parameter(torch.ones(2, 2))
        self.frozen = nn.Parameter(torch.ones(2, 2), requires_grad=False)
        self.body, self.head = nn.Linear(3, 2), nn.Linear(2, 2, bias=False)

    def no_weight_decay(self):
        return {"embedding"}


def arguments(opt="adam", **more):
    return SimpleNamespace(opt=opt, lr=0.1, weight_decay=0.5, momentum=0.8, **more)


def summary(groups, model):
    names = {param: name for name, param in model.named_parameters()}
    return [(group["weight_decay"], group["lr"], [names[p] for p in group["params"]]) for group in groups]


def test_decay_by_name_and_shape():
    def decays(**options):
        return {name: decay for name, _, decay in add_weight_decay(Model(), 0.5, **options)}

    assert decays() == {"embedding": 0.5, "body.weight": 0.5, "body.bias": 0, "head.weight": 0.5}
    assert list(decays(no_decay_list=["embedding"], filter_bias_and_bn=False).values()) == [0, 0.5, 0.5, 0.5]


def test_rates_by_pattern_for_a_model():
    groups = create_optimizer_params_group(add_different_lr(model := Model(), [r"dy\.w", "^head"], 2.0, 1.0))
    assert summary(groups, model) == [
        (0, 1, ["embedding", "body.bias"]),
        (0, 2, ["body.weight", "head.weight"]),
    ]


@pytest.mark.parametrize("as_dict", [False, True])
def test_groups(as_dict):
    different = {"enable": True, "module_names": ["body"], "lr": 2.0}
    args = (
        vars(arguments(different_lr=different))
        if as_dict
        else arguments(different_lr=SimpleNamespace(**different))
    )
    model = Model()
    expected = [
        (0, 0.1, ["embedding"]),
        (0, 2, ["body.bias"]),
        (0.5, 2, ["body.weight"]),
        (0.5, 0.1, ["head.weight"]),
    ]
    assert summary(create_optimizer(args, model, return_group=True), model) == expected
    assert summary(create_optimizer(args, model).param_groups, model) == expected


def test_no_weight_decay_through_distributed_data_parallel_and_logging_on_rank_0(caplog):
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        model = nn.parallel.DistributedDataParallel(Model())
        with caplog.at_level(logging.INFO, "recon.optim"):
            with mock.patch("torch.distributed.get_rank", return_value=1):
                create_optimizer(arguments(), model)
            assert not caplog.text
            groups = create_optimizer(arguments(), model).param_groups
    finally:
        torch.distributed.destroy_process_group()
    assert summary(groups, model)[0] == (0, 0.1, ["module.embedding", "module.body.bias"])
    assert "module.head.weight" in caplog.text


@pytest.mark.parametrize(
    ("name", "kind", "options"),
    [
        ("SGD", torch.optim.SGD, {"nesterov": True, "momentum": 0.8}),
        ("nesterov", torch.optim.SGD, {"nesterov": True}),
        ("momentum", torch.optim.SGD, {"nesterov": False, "momentum": 0.8}),
        ("adam", torch.optim.Adam, {"eps": 1e-3, "betas": (0.5, 0.6), "fused": None}),
        ("FusedAdamW", torch.optim.AdamW, {"fused": True}),
        ("masked_adam", optim.MaskedAdam, {"eps": 1e-3}),
        ("PerPointAdam", optim.PerPointAdam, {"betas": (0.5, 0.6)}),
        ("densesparseadam", optim.DenseSparseAdam, {}),
        ("densesparseadamw", optim.DenseSparseAdamW, {}),
        ("nvnovograd", optim.NvNovoGrad, {}),
    ],
)
def test_names(name, kind, options):
    optimizer = create_optimizer(arguments(name, opt_eps=1e-3, opt_betas=[0.5, 0.6]), Model())
    assert type(optimizer) is kind
    assert optimizer.defaults.items() >= options.items()


def test_opt_args_are_keywords():
    assert create_optimizer(arguments(opt_args={"amsgrad": True}), Model()).defaults["amsgrad"]


def test_an_unknown_name_lists_the_known():
    with pytest.raises(ValueError, match=rf"'lion'.*{', '.join(CHOICES)}"):
        create_optimizer(arguments("lion"), Model())


@pytest.mark.parametrize("name", ["adam", "adamw", "sgd", "momentum"])
@pytest.mark.parametrize("in_closure", [False, True])
def test_fused_choices_are_right_for_transposed_gradients(name, in_closure):
    def stepped(name):
        model = Model()

        def backward():
            model.body.weight.grad = torch.randn(3, 2).T

        optimizer = create_optimizer(arguments(name), model)
        optimizer.step(backward if in_closure else backward())
        return model.body.weight

    torch.testing.assert_close(stepped(f"fused{name}"), stepped(name))
