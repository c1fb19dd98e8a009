"""The PyTorch peer of `dre explain`. Writes a Grad-CAM map and an overlay per frame."""

import sys
from pathlib import Path

import numpy as np
import torch
import torchvision
from PIL import Image

frame_directory, output_directory = map(Path, sys.argv[1:3])
depth, image_size, batch_size, channels_last = map(int, sys.argv[3:])
device = "cuda" if torch.cuda.is_available() else "cpu"
layout = torch.channels_last if channels_last else torch.contiguous_format
model = getattr(torchvision.models, f"resnet{depth}")(num_classes=5)
model = model.to(device, memory_format=layout).eval().requires_grad_(False)
backbone = torch.nn.Sequential(*list(model.children())[:-2])
paths = sorted(frame_directory.rglob("*.jpg"))


def read_image(path):
    image = Image.open(path)
    image.draft("RGB", (512, 373))
    return image.convert("RGB").resize((512, 374))


for start in range(0, len(paths), batch_size):
    images = [read_image(path) for path in paths[start : start + batch_size]]
    x = torch.from_numpy(np.stack([image.resize((image_size, image_size)) for image in images]))
    x = (x.to(device).permute(0, 3, 1, 2) / 255).contiguous(memory_format=layout)
    features = backbone(x).requires_grad_()
    (gradients,) = torch.autograd.grad(model.fc(features.mean((2, 3))).amax(1).sum(), features)
    cam = (gradients.mean((2, 3), True) * features.detach()).sum(1, True).relu()
    maps = torch.nn.functional.interpolate(cam, image_size, mode="bilinear")[:, 0].cpu().numpy()
    for index, (image, saliency_map) in enumerate(zip(images, maps, strict=True), start):
        np.save(output_directory / f"{index}.npy", saliency_map)
        heatmap = Image.fromarray(
            np.uint8(255 * saliency_map / max(saliency_map.max(), 1e-12))
        ).resize(image.size)
        overlay = Image.composite(Image.new("RGB", image.size, "red"), image, heatmap)
        overlay.save(output_directory / f"{index}.png", compress_level=1)
