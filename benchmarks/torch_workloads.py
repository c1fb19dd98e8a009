"""The peer implementation of each workload: PyTorch, torchvision and Captum in eager mode."""

import contextlib
import copy
import os
import subprocess
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
import torchvision
from captum import attr
from timing import Workload, run_worker, time_call
from torch.utils.flop_counter import FlopCounterMode
from torch_losses import LOSS_FACTORIES

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
NUM_CLASSES = 10
torch.backends.cudnn.benchmark = True
torch.backends.cuda.matmul.allow_tf32 = True  # As JAX does on a GPU.
torch.set_num_threads(len(os.sched_getaffinity(0)))


def add_device_sync(workload: Workload) -> Workload:
    return lambda: (workload(), torch.cuda.synchronize() if DEVICE == "cuda" else None)


def make_model_and_inputs(depth: int, image_size: int, batch_size: int, channels_last: bool):
    layout = torch.channels_last if channels_last else torch.contiguous_format
    model = getattr(torchvision.models, f"resnet{depth}")(num_classes=NUM_CLASSES)
    model = model.to(DEVICE, memory_format=layout).eval()  # Freezes the batch norm statistics.
    x = torch.rand(batch_size, 3, image_size, image_size, device=DEVICE).contiguous(
        memory_format=layout
    )
    return model, x, torch.arange(batch_size, device=DEVICE) // 3 % NUM_CLASSES


def make_step_fn(method: str, model):
    optimizer = torch.optim.Adam(model.parameters(), 5e-5, fused=True)
    loss_fn = LOSS_FACTORIES[method](model)

    def step_fn(x, y):
        loss = loss_fn(x, y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step_fn


def build_train_step(method: str, **sizes) -> Workload:
    model, x, y = make_model_and_inputs(**sizes)
    step_fn = make_step_fn(method, model)
    return add_device_sync(lambda: step_fn(x, y))


class UNet(torch.nn.Module):
    def __init__(self, width: int):
        super().__init__()
        nn, widths = torch.nn, (width, 2 * width, 4 * width)

        def make_conv_block(in_channels, out_channels):
            return nn.Sequential(
                nn.Conv2d(in_channels, out_channels, 3, 1, 1),
                nn.ReLU(),
                nn.Conv2d(out_channels, out_channels, 3, 1, 1),
                nn.ReLU(),
            )

        self.down = nn.ModuleList(map(make_conv_block, (10, *widths), widths))
        self.upsample = nn.ModuleList(
            nn.ConvTranspose2d(2 * level_width, level_width, 2, 2) for level_width in widths[1::-1]
        )
        self.up = nn.ModuleList(
            make_conv_block(2 * level_width, level_width) for level_width in widths[1::-1]
        )
        self.head = nn.Conv2d(width, 1, 1)

    def forward(self, x):
        skips = []
        for level in self.down:
            x = level(F.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        for upsample, up, skip in zip(self.upsample, self.up, skips[1::-1], strict=True):
            x = up(torch.cat([skip, upsample(x)], 1))
        return self.head(x)[:, 0]


def build_unet_step(batch_size: int, width: int, channels_last: bool) -> Workload:
    """DRE with input gradients: one pass on the batch and one on its mixtures."""
    layout = torch.channels_last if channels_last else torch.contiguous_format
    model = UNet(width).to(DEVICE, memory_format=layout)
    x = torch.rand(batch_size, 10, 16, 16, device=DEVICE).contiguous(memory_format=layout)
    optimizer = torch.optim.Adam(model.parameters(), 5e-5, fused=True)

    def compute_loss_and_maps(x):
        outputs = model(x := x.detach().requires_grad_())
        (maps,) = torch.autograd.grad(outputs[:, 8, 8].sum(), x, create_graph=True)
        scaled_maps = maps / maps.square().mean((1, 2, 3), True).sqrt()
        return F.l1_loss(outputs, x[:, 0].detach()), scaled_maps

    def step_fn():
        partner = torch.randperm(batch_size, device=DEVICE)
        t = torch.distributions.Beta(0.2, 0.2).sample((batch_size, 1, 1, 1)).to(DEVICE)
        (task, maps), (mixed_task, mixed) = map(
            compute_loss_and_maps, (x, t * x + (1 - t) * x[partner])
        )
        consistency = F.l1_loss(mixed, t * maps + (1 - t) * maps[partner])
        optimizer.zero_grad()
        (task + consistency + 0.5 * maps.abs().mean() + 0.1 * mixed_task).backward()
        optimizer.step()

    return add_device_sync(step_fn)


def build_distillation(steps: int, model_steps: int, **sizes) -> Workload:
    """DiET as its authors structure it: two forward passes, both with weight gradients."""
    model, x, _ = make_model_and_inputs(**sizes)
    original = copy.deepcopy(model)

    def compute_erasure_distance(masks):
        upsampled_masks = F.interpolate(masks, scale_factor=4, mode="bilinear")
        fill = (0.5 + 0.2 * torch.randn(len(x), 3, 1, 1, device=DEVICE)).clamp(0, 1)
        clean = model(x).softmax(1)
        erased = model(x * upsampled_masks + fill * (1 - upsampled_masks)).softmax(1)
        return (clean - erased).abs().sum(1).mean(), clean

    def run_workload():
        masks = torch.ones(len(x), 1, x.shape[2] // 4, x.shape[3] // 4, device=DEVICE)
        optimizer = torch.optim.Adam([masks.requires_grad_()], 0.1, (0.5, 0.8))
        for _ in range(steps):
            optimizer.zero_grad()
            (masks.mean() + compute_erasure_distance(masks)[0]).backward()
            optimizer.step()
            masks.data.clamp_(0, 1)
        optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=True)
        for _ in range(model_steps):
            distance, clean = compute_erasure_distance((masks.detach() + 0.4).round())
            with torch.no_grad():
                reference = original(x).softmax(1)
            optimizer.zero_grad()
            (distance + (reference - clean).abs().sum(1).mean()).backward()
            optimizer.step()

    return add_device_sync(run_workload)


def build_mask_steps(**settings) -> Workload:
    return build_distillation(model_steps=0, **settings)


def build_explain(explainer: str, **sizes) -> Workload:
    model, x, y = make_model_and_inputs(**sizes)
    model.requires_grad_(False)
    image_size, internal_batch_size = x.shape[-1], max(len(x), 16 if DEVICE == "cpu" else 256)

    def compute_grad_cam():
        cam = attr.LayerGradCam(model, model.layer4)
        maps = cam.attribute(x.detach().requires_grad_(), y, relu_attributions=True)
        return attr.LayerAttribution.interpolate(maps, (image_size, image_size), "bilinear")

    attribution_fns = {
        "grad_cam": compute_grad_cam,
        "integrated_gradients": lambda: attr.IntegratedGradients(model).attribute(
            x, target=y, n_steps=32, internal_batch_size=internal_batch_size
        ),
        "smooth_grad": lambda: attr.NoiseTunnel(attr.Saliency(model)).attribute(
            x,
            target=y,
            nt_samples=32,
            nt_samples_batch_size=internal_batch_size // len(x),
            stdevs=0.1,
            abs=False,
        ),
        "occlusion": lambda: attr.Occlusion(model).attribute(
            x,
            (3, image_size // 7, image_size // 7),
            (3, image_size // 14, image_size // 14),
            target=y,
            perturbations_per_eval=internal_batch_size // len(x),
        ),
    }
    return add_device_sync(attribution_fns[explainer])


def build_insertion(**sizes) -> Workload:
    model, x, y = make_model_and_inputs(**sizes)
    maps = torch.rand_like(x[:, 0])

    @torch.no_grad()
    def run_workload():
        ranks = maps.flatten(1).argsort(descending=True).argsort().view_as(maps)[:, None]
        blurred = torchvision.transforms.functional.gaussian_blur(x, 11, 5.0)
        visibility_masks = (ranks < index * maps[0].numel() / 28 for index in range(29))
        return [
            model(torch.where(mask, x, blurred)).softmax(1).gather(1, y[:, None])
            for mask in visibility_masks
        ]

    return add_device_sync(run_workload)


def make_frame_loader(image_size: int, batch_size: int, batch_count: int):
    transforms = torchvision.transforms
    augment = transforms.Compose(
        [
            transforms.RandomResizedCrop(image_size, scale=(0.7, 1.0)),
            transforms.RandomHorizontalFlip(),
            transforms.ColorJitter(0.3, 0.3, 0.3, 0.3),
            transforms.RandomGrayscale(0.1),
            transforms.ToTensor(),
        ]
    )
    images = torchvision.datasets.ImageFolder(os.environ["FRAME_DIRECTORY"], augment)
    images.samples = [(path, int(Path(path).parent.name[-1])) for path, _ in images.samples]
    sampler = torch.utils.data.RandomSampler(
        images, replacement=True, num_samples=batch_size * batch_count
    )
    return torch.utils.data.DataLoader(
        images,
        batch_size,
        sampler=sampler,
        num_workers=torch.get_num_threads(),
        persistent_workers=True,
    )


def build_input_pipeline(batch_count: int) -> Workload:
    loader = make_frame_loader(224, 48, batch_count)
    return add_device_sync(lambda: [len(x.to(DEVICE)) for x, _ in loader])


def build_train_command(image_size: int, batch_size: int, **sizes) -> Workload:
    model, input_buffer, _ = make_model_and_inputs(
        image_size=image_size, batch_size=batch_size, **sizes
    )
    step_fn, loader = make_step_fn("dre", model), make_frame_loader(image_size, batch_size, 4)
    run_epoch = add_device_sync(
        lambda: [step_fn(input_buffer.copy_(x).detach(), y.to(DEVICE)) for x, y in loader]
    )
    return lambda: {"seconds": time_call(run_epoch)["seconds"] / len(loader)}


def build_explain_command(
    depth: int, image_size: int, batch_size: int, channels_last: bool
) -> Workload:
    script = Path(__file__).with_name("torch_explain_command.py")
    settings = map(str, (depth, image_size, batch_size, int(channels_last)))
    command = [
        sys.executable,
        script,
        os.environ["FRAME_DIRECTORY"],
        os.environ["DRE_CACHE"],
        *settings,
    ]
    return lambda: subprocess.run(command, check=True)


def count_flops(workload: Workload) -> dict:
    """Counts the FLOPs of matrix products and convolutions, assuming direct algorithms."""
    counter = FlopCounterMode(display=False)
    counter.mod_tracker = NullModuleTracker()
    with counter:
        workload()
    return {"flop_count": counter.get_total_flops()}


class NullModuleTracker(contextlib.nullcontext):
    """Disables per-module counts, whose hooks fail under `torch.autograd.grad`."""

    parents = ("Global",)


def list_layouts(name: str, settings: dict) -> list[dict]:
    if name == "input_pipeline" or "channels_last" in settings:
        return [{}]
    return [{"channels_last": True}, {"channels_last": False}]


BUILDERS = {
    "train_step": build_train_step,
    "unet_step": build_unet_step,
    "mask_steps": build_mask_steps,
    "distillation": build_distillation,
    "explain": build_explain,
    "insertion": build_insertion,
    "input_pipeline": build_input_pipeline,
    "train_command": build_train_command,
    "explain_command": build_explain_command,
}

if __name__ == "__main__":
    run_worker(BUILDERS, count_flops, list_layouts)
