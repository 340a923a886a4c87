"""Converted models under torch's compilers, exporters and wrappers."""

import copy

import pytest
import torch
import torch.distributed
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

from padchannel import convert
from padchannel.registry import variant_names

timm_layers = pytest.importorskip("timm.layers")

VARIANTS = variant_names()[1:]
STEMS = {
    "plain": lambda: nn.Conv2d(3, 4, 3, stride=2, padding=1),
    "same": lambda: timm_layers.Conv2dSame(3, 4, 3, stride=2),
    "standardised": lambda: timm_layers.StdConv2d(3, 4, 3, stride=2),
    "beforehand": lambda: nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(3, 4, 3, stride=2)),
}
CASES = [(variant, "plain") for variant in VARIANTS]
CASES += [("pad-channel", stem) for stem in STEMS if stem != "plain"]
ANY_SIZE = ({0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC},)


def make(variant, stem="plain", device="cpu"):
    torch.manual_seed(0)
    layers = STEMS[stem](), nn.ReLU(inplace=True), nn.Conv2d(4, 4, 3, padding=1, groups=2)
    return convert(nn.Sequential(*layers).to(device), variant).eval()


def images(batch=2, height=16, width=20):
    return torch.randn(batch, 3, height, width)


@pytest.mark.parametrize(("variant", "stem"), CASES)
def test_autocast(variant, stem):
    model, batch = make(variant, stem), images()
    with torch.autocast("cpu", torch.bfloat16):
        output = model(batch)
    assert output.dtype == torch.bfloat16
    assert_close(output.float(), model(batch), atol=0.05, rtol=0.05)
    output.sum().backward()
    assert all(p.grad.dtype == torch.float32 and p.grad.any() for p in model.parameters())


@pytest.mark.parametrize(("variant", "stem"), CASES)
def test_compile_in_one_graph(variant, stem, device):
    torch.compiler.reset()
    model = make(variant, stem, device).to(torch.float64, memory_format=torch.channels_last)
    # Generating code for a CPU would take minutes.
    backend = "aot_eager" if device == "cpu" else "inductor"
    compiled = torch.compile(model, fullgraph=True, backend=backend)
    batch, weights = images().to(device, torch.float64), list(model.parameters())
    outputs = compiled(batch), model(batch)
    assert_close(*outputs)
    assert_close(*(torch.autograd.grad(output.square().sum(), weights) for output in outputs))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(("variant", "stem"), CASES)
def test_export_and_onnx_at_another_size(variant, stem):
    model, other = make(variant, stem), images(3, 23, 14)
    program = torch.export.export(model, (images(),), dynamic_shapes=ANY_SIZE)
    assert_close(program.module()(other), model(other))

    exported = torch.onnx.export(program, verbose=False).model_proto.SerializeToString()
    session = pytest.importorskip("onnxruntime").InferenceSession(exported)
    (output,) = session.run(None, {session.get_inputs()[0].name: other.numpy()})
    assert_close(torch.from_numpy(output), model(other), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("variant", "stem"), CASES)
def test_converted_on_a_device_with_deterministic_algorithms(variant, stem, device):
    reference = make(variant, stem).double()
    model = make(variant, stem, device).to(torch.float64, memory_format=torch.channels_last)
    model.load_state_dict(reference.state_dict())
    batch = images().double()
    expected = reference(batch)
    expected.square().sum().backward()

    torch.use_deterministic_algorithms(True)
    output = model(batch.to(device))
    output.square().sum().backward()
    assert_close(output.cpu(), expected)
    assert_close(*([p.grad.cpu() for p in m.parameters()] for m in (model, reference)))


def test_distributed_data_parallel(tmp_path):
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        for case in CASES:
            alone = make(*case)
            wrapped = nn.parallel.DistributedDataParallel(copy.deepcopy(alone))
            # An unused parameter would only be reported at the second step.
            for batch in images(), images():
                for model in alone, wrapped:
                    model(batch).square().sum().backward()
            assert_close(*([p.grad for p in model.parameters()] for model in (alone, wrapped)))
        with pytest.raises(ValueError, match="before wrapping"):
            convert(nn.parallel.DistributedDataParallel(STEMS["plain"]()))
    finally:
        torch.distributed.destroy_process_group()
