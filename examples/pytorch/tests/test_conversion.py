import copy
import pickle

import pytest
import timm.layers
import torch
import torchvision
from comparing import MODULES, assert_same_step, outermost_operators, randomised, sample
from normshift_torch import BatchNorm, GroupNorm, SyncBatchNorm, convert
from torch import nn
from torch.testing import assert_close
from torchvision.models.resnet import BasicBlock, Bottleneck


def pair(stock, device):
    stock = randomised(stock).to(device)
    return convert(copy.deepcopy(stock)), stock


def work_of(model, x):
    """Without the count of batches, and what only lays a tensor out."""
    minor = ("add_", "in_order", "detach", "contiguous")
    return [name for name in outermost_operators(model, x) if not name.endswith(minor)]


def test_only_the_classes_change():
    stock = nn.Sequential(nn.BatchNorm2d(4), nn.ReLU(), nn.GroupNorm(2, 4), nn.InstanceNorm2d(4), nn.SyncBatchNorm(4))
    before = (list(stock.modules()), list(stock.parameters()), list(stock.state_dict()))
    classes = [type(module) for module in stock.modules()]
    ours = convert(convert(stock))
    assert (list(ours.modules()), list(ours.parameters()), list(ours.state_dict())) == before
    assert all(map(isinstance, ours.modules(), classes))
    assert isinstance(ours[0], BatchNorm) and isinstance(ours[2], GroupNorm) and isinstance(ours[4], SyncBatchNorm)


@pytest.mark.parametrize("activation", MODULES)
def test_a_sequential_fuses_its_activation(device, activation):
    ours, stock = pair(
        nn.Sequential(nn.GroupNorm(4, 16), MODULES[activation], nn.BatchNorm2d(16), nn.ReLU(True)), device
    )
    assert_same_step(ours, stock, [sample(device)])
    assert work_of(ours, sample(device)) == ["normshift::fused_norm", "normshift::fused_norm_update"]
    assert_same_step(ours[:1], stock[:1], [sample(device)])


@pytest.mark.parametrize(
    "make",
    [
        lambda: timm.layers.BatchNormAct2d(16, act_layer="silu"),
        lambda: timm.layers.BatchNormAct2d(16, act_layer="hard_swish"),
        lambda: timm.layers.BatchNormAct2d(16, apply_act=False),
        lambda: timm.layers.GroupNormAct(16, 4, act_layer="gelu"),
        lambda: timm.layers.GroupNorm1Act(16, act_layer="leaky_relu", act_kwargs={"negative_slope": 0.3}),
        lambda: timm.layers.GroupNorm(16, 2),
        lambda: nn.Sequential(nn.InstanceNorm2d(16), nn.LeakyReLU(0.2)),
        lambda: nn.SyncBatchNorm(16),
    ],
)
def test_layers_that_become_one_call(device, make):
    ours, stock = pair(make(), device)
    assert_same_step(ours, stock, [sample(device)])
    assert [name[:21] for name in work_of(ours, sample(device))] == ["normshift::fused_norm"]


@pytest.mark.parametrize(
    "make", [lambda: BasicBlock(16, 16), lambda: Bottleneck(16, 2, downsample=nn.Conv2d(16, 8, 1))]
)
def test_resnet_blocks_fuse_their_residual(device, make):
    ours, stock = pair(make(), device)
    assert_same_step(ours, stock, [sample(device)], tolerance=1e-3)
    assert set(work_of(ours, sample(device))) == {"aten::conv2d", "normshift::fused_norm_update"}


class SharesItsActivation(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.activation = nn.GroupNorm(4, 16), nn.SiLU()

    def forward(self, x):
        return self.activation(self.norm(x)) + self.activation(x)


class Doubles(nn.GroupNorm):
    def forward(self, x):
        return 2 * super().forward(x)


class HasItsOwnActivation(nn.BatchNorm2d):
    activation = "tanh"


class OtherRelu(nn.ReLU):
    def forward(self, x):
        return x.abs()


@pytest.mark.parametrize(
    "make",
    [
        SharesItsActivation,
        lambda: nn.Sequential(Doubles(4, 16), nn.SiLU()),
        lambda: nn.Sequential(HasItsOwnActivation(16), nn.ReLU()),
        lambda: nn.Sequential(nn.GroupNorm(4, 16), OtherRelu()),
        lambda: timm.layers.BatchNormAct2d(16, act_layer="sigmoid"),
        lambda: timm.layers.BatchNormAct2d(16, drop_layer=nn.Softplus),
        lambda: nn.InstanceNorm2d(16, affine=True, track_running_stats=True),
        lambda: nn.InstanceNorm2d(16, track_running_stats=True).eval(),
        lambda: nn.InstanceNorm3d(3),
        lambda: nn.BatchNorm2d(16, momentum=None),
    ],
)
def test_what_cannot_be_fused_keeps_its_result(device, make):
    assert_same_step(*pair(make(), device), [sample(device)])


def test_a_lazy_module_is_left_to_become_torchs(device):
    model = convert(nn.Sequential(nn.LazyBatchNorm2d(device=device), nn.ReLU()))
    assert model(sample(device)).min() == 0
    assert type(model[0]) is nn.BatchNorm2d


@pytest.mark.parametrize("index", [0, 1])
def test_hooks_see_what_they_always_saw(device, index):
    seen, x = [], sample(device)
    for model in pair(nn.Sequential(nn.BatchNorm2d(16), nn.ReLU()), device):
        model[index].register_forward_hook(lambda _, inputs, output: seen.append((inputs, output)))
        model(x)
    assert_close(*seen)


@pytest.mark.parametrize(
    "tool",
    [nn.SyncBatchNorm.convert_sync_batchnorm, timm.layers.convert_sync_batchnorm, timm.layers.freeze_batch_norm_2d],
)
def test_tools_that_replace_batch_norms_keep_the_activation(device, tool):
    ours, stock = (
        tool(model).to(device).eval() for model in pair(nn.Sequential(nn.BatchNorm2d(16), nn.ReLU()), device)
    )
    assert type(ours[0]) is type(stock[0])
    assert_same_step(ours, stock, [sample(device)])


@pytest.mark.parametrize("tool", [nn.SyncBatchNorm.convert_sync_batchnorm, timm.layers.convert_sync_batchnorm])
def test_their_converters_refuse_to_drop_a_fused_activation(tool):
    norm = BatchNorm(1, activation="relu").eval()
    with pytest.raises(TypeError, match="normshift_torch.SyncBatchNorm.convert_sync_batchnorm"):
        tool(norm)
    assert not hasattr(norm, "qconfig")
    assert type(tool(BatchNorm(1))) is nn.SyncBatchNorm


def test_our_converter_keeps_it():
    model = nn.Sequential(
        BatchNorm(1, activation="relu"), timm.layers.BatchNormAct2d(1, act_layer="relu6"), nn.BatchNorm2d(1)
    )
    model = SyncBatchNorm.convert_sync_batchnorm(model.eval(), "a group")
    assert all(isinstance(norm, SyncBatchNorm) and norm.process_group == "a group" for norm in model)
    x = torch.tensor([-1.0, 2, 9]).view(3, 1, 1, 1)
    assert_close(model(x).flatten(), torch.tensor([0.0, 2, 6]), atol=1e-4, rtol=0)
    with pytest.raises(TypeError, match="HasItsOwnActivation"):
        SyncBatchNorm.convert_sync_batchnorm(HasItsOwnActivation(1))


def test_a_converted_model_pickles(device):
    ours, stock = pair(
        nn.Sequential(torchvision.ops.Conv2dNormActivation(16, 16), timm.layers.GroupNormAct(16, 4)), device
    )
    loaded = pickle.loads(pickle.dumps(ours))
    assert [type(module) for module in loaded.modules()] == [type(module) for module in ours.modules()]
    assert_same_step(loaded, stock, [sample(device)], tolerance=1e-3)
