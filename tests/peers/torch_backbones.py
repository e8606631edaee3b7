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
from timm.models.vision_transformer import VisionTransformer
from torch import nn

RESNET_LAYERS = {f"layer{stage}": f"layer{stage}" for stage in range(1, 5)}
FACENET_LAYERS = {
    f"{letter}{block + 1}": f"repeat_{stage + 1}.{block}"
    for stage, (letter, blocks) in enumerate([("A", 5), ("B", 10), ("C", 5)])
    for block in range(blocks)
}
TRANSFORMERS_NAMES = {
    "cls_token": "embeddings.cls_token",
    "pos_embed": "embeddings.position_embeddings",
    "patch_embed.proj": "embeddings.patch_embeddings.projection",
    "blocks": "encoder.layer",
    "attn.proj": "attention.output.dense",
    "ls1.gamma": "layer_scale1.lambda1",
    "ls2.gamma": "layer_scale2.lambda1",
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
    if x.dim() == 3:
        x = x[:, 1:]  # without the class token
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


def save_dinov2(folder: Path) -> None:
    """timm's DINOv2, saved with the names and the larger position grid of the `transformers` library's."""
    net = VisionTransformer(img_size=70, patch_size=14, embed_dim=384, num_heads=6, init_values=1.0).eval()
    for name, parameter in net.named_parameters():
        if parameter.dim() != 2 and name != "patch_embed.proj.weight":
            nn.init.uniform_(parameter, -1, 1)
    state = net.state_dict()
    positions = torch.randn(1, 1 + 37 * 37, 384)
    grid = positions[:, 1:].reshape(1, 37, 37, 384).permute(0, 3, 1, 2)
    resized = nn.functional.interpolate(grid, size=(5, 5), mode="bicubic").flatten(2).transpose(1, 2)
    state["pos_embed"].copy_(torch.cat([positions[:, :1], resized], dim=1))

    saved = {}
    for name, tensor in (state | {"pos_embed": positions}).items():
        for ours, theirs in TRANSFORMERS_NAMES.items():
            name = name.replace(ours, theirs)
        if "attn.qkv" in name:
            for part, rows in zip(["query", "key", "value"], tensor.chunk(3), strict=True):
                saved[name.replace("attn.qkv", f"attention.attention.{part}")] = rows
        else:
            saved[name] = tensor
    torch.save(saved, folder / "dinov2-small.pt")
    layers = {f"block{block + 1}": f"blocks.{block}" for block in range(12)}
    save_outputs(net, 70, layers, folder / "dinov2-small.safetensors")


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
    state = {
        name: t.to(memory_format=torch.channels_last) if t.dim() == 4 else t for name, t in net.state_dict().items()
    }
    torch.save(state, folder / "resnet50.pt")
    save_outputs(net, 96, RESNET_LAYERS | {"pooled": "avgpool"}, folder / "resnet50.safetensors")
    save_dinov2(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
