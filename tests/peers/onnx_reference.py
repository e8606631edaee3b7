#!/usr/bin/env python3
"""ONNX Runtime's outputs, for the engine's tests of import and export. All saved maps are channels-last.

onnx_reference.py import DIR    exports models to NAME.onnx; NAME.safetensors gets an RGB input and every tensor
onnx_reference.py export DIR    checks each NAME.onnx, and runs it on NAME.safetensors into NAME.out.safetensors
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime  # type: ignore[import-untyped]
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

Array = NDArray[np.float32]


def channels_last(x: Array) -> Array:
    return np.ascontiguousarray(x.transpose(0, 2, 3, 1) if x.ndim == 4 else x)


def run(model: onnx.ModelProto, x: Array) -> dict[str, Array]:
    session = onnxruntime.InferenceSession(model.SerializeToString())
    outputs = session.run(None, {session.get_inputs()[0].name: np.ascontiguousarray(x)})
    return {output.name: value for output, value in zip(session.get_outputs(), outputs, strict=True)}


def save_tensors(file: Path, x: Array, channels_first: Array) -> None:
    model = onnx.load(file)
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=node.output[0]) for node in model.graph.node)
    tensors = run(model, x) | {"input": channels_first.repeat(3 // channels_first.shape[1], axis=1)}
    maps = {name: channels_last(value) for name, value in tensors.items() if value.dtype == np.float32}
    save_file(maps, file.with_suffix(".safetensors"))


def converted_from_keras() -> onnx.ModelProto:
    """A grey, channels-last input, which converters move with Reshape, and half-precision weights in `int32_data`."""
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        converted (float[batch, 9, 9, 1] x) => (float[batch, 4, 7, 7] y) <int64[4] shape = {-1, 1, 9, 9}> {
            first = Reshape(x, shape)
            weight = Cast<to = 1>(half)
            y = Conv(first, weight)
        }""")
    half = onnx.helper.make_tensor("half", onnx.TensorProto.FLOAT16, [4, 1, 3, 3], np.linspace(-1, 2, 36).tolist())
    assert half.int32_data
    model.graph.initializer.append(half)
    return model


def make_imports(folder: Path) -> None:
    import torch
    import torchvision  # type: ignore[import-untyped]
    from facenet_pytorch import InceptionResnetV1  # type: ignore[import-untyped]
    from timm.layers import Conv2dSame
    from torch import nn
    from torch_backbones import randomised

    class Oddities(nn.Module):
        """A grey-scale network with what the well-known ones lack."""

        def __init__(self) -> None:
            super().__init__()
            self.maps = nn.Sequential(
                nn.Conv2d(1, 12, 4, stride=(2, 1), padding=1),
                nn.PReLU(12),
                nn.BatchNorm2d(12),
                nn.MaxPool2d(3, 2, ceil_mode=True),
                nn.Conv2d(12, 18, (2, 3), groups=3, padding="same"),
                nn.SiLU(),
                nn.AvgPool2d(3, 1, 1),
                nn.LeakyReLU(0.2),
                nn.AvgPool2d(2, 2, ceil_mode=True),
                nn.ReLU6(),
            )
            self.dense = nn.Sequential(nn.Linear(18 * 5 * 9, 7), nn.BatchNorm1d(7), nn.Linear(7, 5, bias=False))

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            x = self.maps((0.5 - x) / 0.25)
            return torch.cat([self.dense(x.view(x.size(0), -1)), x.mean((2, 3))], dim=1)

    class Padded(nn.Module):
        """What the exporter spells out in many operators: paddings, and GELU before operator set 20."""

        def __init__(self) -> None:
            super().__init__()
            self.first = nn.Sequential(nn.ZeroPad2d((0, 1, 2, 3)), nn.Conv2d(3, 8, 3), nn.GELU())
            self.strided = Conv2dSame(8, 8, 4, stride=2)

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            x = self.strided(self.first(x))
            return 0.5 * x * (torch.erf(x * 0.5**0.5) + 1)

    torch.manual_seed(0)
    nets = {
        "facenet": (InceptionResnetV1(), 3, 96, 17),
        "resnet18": (torchvision.models.resnet18(), 3, 64, 11),
        "mobilenet_v3": (torchvision.models.mobilenet_v3_small(), 3, 96, 18),
        "oddities": (Oddities(), 1, 37, 13),
        "padded": (Padded(), 3, 20, 17),
    }
    for name, (net, channels, size, opset) in nets.items():
        file, x = folder / f"{name}.onnx", torch.randn(2, channels, size, size)
        axes = {"x": {0: "batch"}}
        torch.onnx.export(
            randomised(net), (x,), file, input_names=["x"], dynamic_axes=axes, opset_version=opset, dynamo=False
        )
        save_tensors(file, x.numpy(), x.numpy())
    grey = torch.randn(2, 1, 9, 9).numpy()
    onnx.save(converted_from_keras(), folder / "converted.onnx")
    save_tensors(folder / "converted.onnx", channels_last(grey), grey)
    file = folder / "resnet18.onnx"
    onnx.save(onnx.load(file), file, save_as_external_data=True, location="resnet18.onnx.data")


def run_exports(folder: Path) -> None:
    for file in folder.glob("*.onnx"):
        model = onnx.load(file)
        onnx.checker.check_model(model, full_check=True)
        used = {name for node in model.graph.node for name in node.input}
        assert all(tensor.name in used for tensor in model.graph.initializer), f"{file} has unused weights"
        x = load_file(file.with_suffix(".safetensors"))["input"].transpose(0, 3, 1, 2)
        (output,) = run(model, x).values()
        save_file({"output": channels_last(output)}, file.with_suffix(".out.safetensors"))


if __name__ == "__main__":
    {"import": make_imports, "export": run_exports}[sys.argv[1]](Path(sys.argv[2]))
