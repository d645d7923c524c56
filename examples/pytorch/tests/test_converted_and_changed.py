"""A converted model computes what the stock one would, whatever else is done to both, before or after."""

import copy
import functools
import io

import accelerate
import peft
import pytest
import timm.layers
import torch
from comparing import MODULES, assert_same_step, outermost_operators, randomised, sample
from diffusers.models.resnet import ResnetBlock2D
from normshift_torch import BatchNorm, GroupNorm, InstanceNorm, convert, functional
from torch import nn
from torch.ao import quantization
from torch.ao.quantization import quantize_fx
from torch.fx.experimental import optimization
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils import fusion, parametrizations, prune
from torch.testing import assert_close
from torchvision.models.resnet import BasicBlock


def network():
    norms = (nn.BatchNorm2d(16), nn.ReLU(), BasicBlock(16, 16), nn.GroupNorm(4, 16), nn.SiLU())
    rest = (timm.layers.BatchNormAct2d(16), nn.InstanceNorm2d(16, affine=True), nn.ReLU6())
    return randomised(nn.Sequential(nn.Conv2d(16, 16, 1), *norms, *rest))


def in_either_order(change, stock, converts_first):
    """Returns our model and the stock one, both changed. `change` may work in place, and return nothing."""
    ours = copy.deepcopy(stock)
    ours = change(convert(ours) if converts_first else ours) or ours
    return ours if converts_first else convert(ours), change(stock) or stock


def torch_norms_in(model, *inputs):
    return [name for name in outermost_operators(model, *inputs) if name.startswith("aten") and "_norm" in name]


def adding_x(forward):
    @functools.wraps(forward)
    def wrapper(*arguments):
        return forward(*arguments) + arguments[-1]

    return wrapper


def wrap_every_forward(model):
    for module in model.modules():
        module.forward = adding_x(module.forward)


def keep_activations(model):
    for module in model.modules():
        module.register_forward_hook(lambda module, _, output: setattr(module, "activation", output.detach()))


def narrow_the_clamp(model):
    model[-1].max_val = 1


def prune_norms(model):
    prune.l1_unstructured(model[1], "weight", 0.5)
    parametrizations.weight_norm(model[4], "weight")


def freeze(model):
    timm.utils.freeze(model)


def add_adapters(model):
    torch.manual_seed(1)
    config = peft.LoraConfig(r=2, target_modules=["0", "conv2"], modules_to_save=["bn2"], init_lora_weights=False)
    return peft.get_peft_model(model, config)


@pytest.mark.parametrize(
    "change",
    [
        wrap_every_forward,
        keep_activations,
        narrow_the_clamp,
        prune_norms,
        freeze,
        add_adapters,
        lambda model: add_adapters(model).merge_and_unload(),
        lambda model: quantization.fuse_modules(model.eval(), [["0", "1", "2"], ["3.conv1", "3.bn1"]]),
        lambda model: quantization.fuse_modules_qat(model, [["0", "1", "2"]]),
        lambda model: quantization.fuse_modules(model.eval(), [["1", "2"]]),
    ],
)
@pytest.mark.parametrize("converts_first", [False, True])
def test_changes_to_a_model(device, change, converts_first):
    ours, stock = in_either_order(change, network().to(device), converts_first)
    assert_same_step(ours, stock, [sample(device)], tolerance=2e-3)


@pytest.mark.parametrize(
    "patched",
    [
        nn.Sequential,
        nn.ReLU,
        nn.SiLU,
        nn.GroupNorm,
        _BatchNorm,
        nn.InstanceNorm2d,
        BasicBlock,
        timm.layers.BatchNormAct2d,
    ],
)
@pytest.mark.parametrize("converts_first", [False, True])
@pytest.mark.parametrize("compiles", [False, True])
def test_a_forward_that_is_patched_on_its_class(device, patched, converts_first, compiles, monkeypatch):
    stock = network().to(device)
    ours = convert(copy.deepcopy(stock)) if converts_first else copy.deepcopy(stock)
    monkeypatch.setattr(patched, "forward", adding_x(patched.forward))
    forward = torch.compile(convert(ours), backend="eager", fullgraph=True) if compiles else convert(ours)
    assert_same_step(ours, stock, [sample(device)], forward, tolerance=2e-3)


def test_folding_by_torch_fx(device):
    stock, x = network().to(device).eval()[:6], sample(device)
    assert_close(optimization.fuse(convert(copy.deepcopy(stock)))(x), stock(x), atol=1e-3, rtol=1e-3)


def test_a_subclass_whose_forward_has_the_name_of_torchs(device):
    class Residual(nn.Sequential):
        forward = adding_x(nn.Sequential.forward)

    model = convert(Residual(nn.GroupNorm(1, 2), nn.ReLU())).to(device)
    y = model(torch.arange(4.0, device=device).view(1, 2, 1, 2))
    assert_close(y.flatten().cpu(), torch.tensor([0, 1, 2.447, 4.342]), atol=1e-3, rtol=0)


def test_a_block_adds_its_shortcut_in_place(device):
    stock = randomised(BasicBlock(16, 16)).to(device)
    ours, x = convert(copy.deepcopy(stock)), sample(device)
    with torch.autocast(device, torch.bfloat16):
        assert_close(ours(x), stock(x), atol=0.1, rtol=0.02)


def with_qconfig(model):
    model.qconfig = quantization.get_default_qconfig()
    return model


def quantise_by_modules(model, x):
    model = quantization.QuantWrapper(quantization.fuse_modules(model, [["0", "1", "2"]]))
    model = quantization.prepare(with_qconfig(model))
    model(x)
    return quantization.convert(model)


def quantise_by_graph(model, x):
    model = quantize_fx.prepare_fx(model, quantization.get_default_qconfig_mapping(), (x,))
    model(x)
    return quantize_fx.convert_fx(model)


@pytest.mark.parametrize("quantise", [quantise_by_modules, quantise_by_graph])
@pytest.mark.parametrize("converts_first", [False, True])
def test_quantising(quantise, converts_first):
    layers = (nn.Conv2d(16, 16, 1), nn.BatchNorm2d(16), nn.ReLU(), nn.GroupNorm(4, 16), nn.BatchNorm2d(16))
    stock, x = randomised(nn.Sequential(*layers, nn.InstanceNorm2d(16, affine=True))).eval(), sample("cpu").detach()
    ours, stock = in_either_order(lambda model: quantise(model, x), stock, converts_first)
    assert torch.equal(ours(x), stock(x))


@pytest.mark.parametrize(
    "tool",
    [
        timm.layers.freeze_batch_norm_2d,
        timm.utils.freeze,
        nn.SyncBatchNorm.convert_sync_batchnorm,
        lambda model: fusion.fuse_conv_bn_eval(*model[:2]),
        lambda model: quantization.fuse_modules(model, [["0", "1"]]),
        lambda model: quantise_by_graph(model[2:], torch.randn(2, 2, 2, 2)),
        lambda model: quantization.quantize(
            with_qconfig(model[2:]), lambda model, x: model(x), [torch.randn(2, 2, 2, 2)]
        ),
    ],
)
def test_a_tool_that_would_drop_an_activation_is_refused(tool):
    model = convert(nn.Sequential(nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2), nn.InstanceNorm2d(2, affine=True))).eval()
    model[1].activation = model[2].activation = "relu"
    with pytest.raises(TypeError, match="would drop this norm's fused relu"):
        tool(model)


def diffusers_block(device):
    inputs = [sample(device), sample(device, shape=(3, 8))]
    return randomised(ResnetBlock2D(in_channels=16, temb_channels=8, groups=4)).to(device), inputs


def add_lora(block):
    torch.manual_seed(1)
    return peft.get_peft_model(block, peft.LoraConfig(r=2, target_modules=["time_emb_proj"], init_lora_weights=False))


@pytest.mark.parametrize("change", [add_lora, lambda block: add_lora(block).unload()])
@pytest.mark.parametrize("converts_first", [False, True])
def test_a_lora_on_the_time_embedding(device, change, converts_first):
    stock, inputs = diffusers_block(device)
    assert_same_step(*in_either_order(change, stock, converts_first), inputs, tolerance=1e-3)


@pytest.mark.parametrize("converts_first", [False, True])
@pytest.mark.parametrize("name", ["diffusers", "network"])
def test_offloading_keeps_our_kernels(device, name, converts_first):
    stock, inputs = diffusers_block(device) if name == "diffusers" else (network().to(device).eval(), [sample(device)])
    ours, stock = in_either_order(lambda model: accelerate.cpu_offload(model, device), stock, converts_first)
    assert_close(ours(*inputs), stock(*inputs), atol=1e-3, rtol=1e-3)
    assert torch_norms_in(stock, *inputs) and not torch_norms_in(ours, *inputs)
    accelerate.hooks.remove_hook_from_module(ours, recurse=True)
    assert not torch_norms_in(ours.to(device), *inputs)


@pytest.mark.parametrize("offloads", [False, True])
def test_a_program_that_moves_an_activation_into_a_norm(device, offloads):
    stock, inputs = diffusers_block(device)
    ours = copy.deepcopy(stock)
    convert(accelerate.cpu_offload(ours, device) if offloads else ours)
    ours.norm1.activation = ours.norm2.activation = "silu"
    ours.nonlinearity = nn.Identity()
    ours.time_emb_proj.register_forward_pre_hook(lambda _, inputs: nn.functional.silu(inputs[0]))
    assert_close(ours(*inputs), stock(*inputs), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("trains", [False, True])
def test_export_keeps_our_kernels(device, strict, trains):
    stock, x, file = network().to(device).train(trains), sample(device).detach(), io.BytesIO()
    batch = ({0: torch.export.Dim.DYNAMIC},)
    torch.export.save(
        torch.export.export(convert(copy.deepcopy(stock)), (x,), dynamic_shapes=batch, strict=strict), file
    )
    program = torch.export.load(file)
    norms = [
        str(node.target) for node in program.graph.nodes if "_norm" in str(node.target) and node.op == "call_function"
    ]
    assert len(norms) == 6 and all(name.startswith("normshift") for name in norms)
    x = sample(device, shape=(5, *x.shape[1:]))
    wanted = stock(x)
    for each in (program, program.run_decompositions()):
        assert_close(each.module()(x), wanted, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("activation", MODULES)
@pytest.mark.parametrize("make", [functools.partial(GroupNorm, 4), BatchNorm, InstanceNorm])
def test_torchscript_takes_our_modules(device, make, activation):
    ours = randomised(make(16, activation=activation, negative_slope=0.2)).to(device)
    x, residual, file = sample(device), sample(device), io.BytesIO()
    torch.jit.save(torch.jit.script(ours), file)
    scripted = torch.jit.load(io.BytesIO(file.getvalue()))
    assert_close((scripted(x), scripted(x, residual)), (ours(x), ours(x, residual=residual)), atol=1e-4, rtol=1e-4)


def test_scripting_and_freezing_leave_the_model_converted(device):
    stock, x = network().to(device).eval(), sample(device)
    ours = convert(copy.deepcopy(stock))
    ours[4].activation, ours[5] = "silu", nn.Identity()
    assert_close(torch.jit.freeze(torch.jit.script(ours))(x), stock(x), atol=1e-3, rtol=1e-3)
    assert not torch_norms_in(ours, x)
    assert_same_step(ours, stock, [x], tolerance=2e-3)


@pytest.mark.parametrize("trains", [False, True])
def test_batch_norm_refuses_an_epsilon_of_0_as_torch_does(device, trains):
    x = sample(device)
    for norm in (convert(nn.BatchNorm2d(16, eps=0)), BatchNorm(16, eps=0.0, activation="relu")):
        with pytest.raises(ValueError, match="eps must be positive"):
            norm.to(device).train(trains)(x)
    assert_close(functional.group_norm(x, 4, eps=0.0), nn.functional.group_norm(x, 4, eps=0.0), atol=1e-4, rtol=1e-4)
