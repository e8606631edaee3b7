#!/usr/bin/env python3
"""Reference outputs of backbones with random weights, for the engine's tests.

    torch_backbones.py DIR

For each backbone it writes a checkpoint, NAME.pt, and NAME.safetensors with an input and what each layer makes of
it, channels-last. The checkpoints take turns at the forms in which people save them.
"""

import sys
from pathlib import Path

import timm
import torch
import torchvision  # type: ignore[import-untyped]
from facenet_pytorch import InceptionResnetV1  # type: ignore[import-untyped]
from safetensors.torch import save_file
from torch import nn

RESNET_LAYERS = {f"layer{stage}": f"layer{stage}" for stage in range(1, 5)}
FACENET_LAYERS = {
    f"{letter}{block + 1}": f"repeat_{stage + 1}.{block}"
    for stage, (letter, blocks) in enumerate([("A", 5), ("B", 10), ("C", 5)])
    for block in range(blocks)
}


def randomised(net: nn.Module) -> nn.Module:
    """Fresh networks have identities for batch norms, which would hide a wrong fold."""
    for module in net.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight)
        if isinstance(module, nn.BatchNorm2d):
            for name, (low, high) in {
                "weight": (0.5, 1.2),
                "bias": (-0.2, 0.2),
                "running_mean": (-0.2, 0.2),
                "running_var": (0.7, 1.5),
            }.items():
                nn.init.uniform_(getattr(module, name), low, high)
    return net.eval()


def channels_last(x: torch.Tensor) -> torch.Tensor:
    return (x.permute(0, 2, 3, 1) if x.dim() == 4 else x).contiguous().clone()


def save_outputs(net: nn.Module, size: int, layers: dict[str, str], file: Path) -> None:
    x = torch.randn(2, 3, size, size)
    tensors = {"input": channels_last(x)}
    for name, path in layers.items():
        net.get_submodule(path).register_forward_hook(
            lambda _module, _inputs, output, name=name: tensors.update({name: channels_last(output)})
        )
    net(x)
    save_file(tensors, file)


@torch.no_grad()
def main(folder: Path) -> None:
    torch.manual_seed(0)
    net = randomised(InceptionResnetV1(classify=True, num_classes=10))
    torch.save(net.state_dict(), folder / "facenet.pt", _use_new_zipfile_serialization=False)
    save_outputs(net, 160, FACENET_LAYERS, folder / "facenet.safetensors")

    net = randomised(timm.create_model("resnet18"))
    state = {f"module.{name}": tensor for name, tensor in net.state_dict(keep_vars=True).items()}
    torch.save({"epoch": 3, "loss": 0.5, "state_dict": state}, folder / "resnet18.pt", pickle_protocol=4)
    save_outputs(net, 101, RESNET_LAYERS | {"pooled": "global_pool"}, folder / "resnet18.safetensors")

    net = randomised(torchvision.models.resnet50())
    state = {name: t.to(memory_format=torch.channels_last) if t.dim() == 4 else t for name, t in net.state_dict().items()}
    torch.save(state, folder / "resnet50.pt")
    save_outputs(net, 96, RESNET_LAYERS | {"pooled": "avgpool"}, folder / "resnet50.safetensors")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
