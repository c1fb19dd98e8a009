"""The methods in PyTorch. Each factory returns a ResNet's loss for three interleaved domains."""

import itertools

import torch
import torch.nn.functional as F
import torchvision
from captum import attr


def split_by_domain(values):
    return values.view(-1, 3, *values.shape[1:]).transpose(0, 1)


def compute_domain_risks(logits, y):
    return split_by_domain(F.cross_entropy(logits, y, reduction="none")).mean(1)


def compute_features_and_logits(model, x):
    features = torch.nn.Sequential(*list(model.children())[:-2])(x)
    return features, model.fc(features.mean((2, 3)))


def make_erm_loss(model):
    return lambda x, y: F.cross_entropy(model(x), y)


def make_irm_loss(model):
    def loss_fn(x, y):
        logits, scale = model(x), torch.ones(len(x), 1, device=x.device, requires_grad=True)
        total_loss = F.cross_entropy(scale * logits, y, reduction="sum")
        gradients = split_by_domain(torch.autograd.grad(total_loss, scale, create_graph=True)[0])
        return (
            compute_domain_risks(logits, y).mean()
            + (gradients[:, ::2].mean(1) * gradients[:, 1::2].mean(1)).mean()
        )

    return loss_fn


def make_vrex_loss(model):
    def loss_fn(x, y):
        domain_risks = compute_domain_risks(model(x), y)
        return domain_risks.mean() + domain_risks.var(correction=0)

    return loss_fn


def make_group_dro_loss(model):
    log_weights = torch.zeros(3, device=model.fc.bias.device)

    def loss_fn(x, y):
        domain_risks = compute_domain_risks(model(x), y)
        return log_weights.add_(0.01 * domain_risks.detach()).softmax(0) @ domain_risks

    return loss_fn


def make_mixup_loss(model):
    def loss_fn(x, y):
        t = torch.distributions.Beta(0.2, 0.2).sample().item()
        logits = model(t * x + (1 - t) * x.roll(1, 0))
        return t * F.cross_entropy(logits, y) + (1 - t) * F.cross_entropy(logits, y.roll(1))

    return loss_fn


def make_coral_loss(model):
    def loss_fn(x, y):
        features, logits = compute_features_and_logits(model, x)
        moments = [
            (pooled.mean(0), pooled.T.cov()) for pooled in split_by_domain(features.mean((2, 3)))
        ]
        distances = [
            F.mse_loss(a[0], b[0]) + F.mse_loss(a[1], b[1])
            for a, b in itertools.combinations(moments, 2)
        ]
        return compute_domain_risks(logits, y).mean() + sum(distances) / 3

    return loss_fn


def make_cgc_loss(model):
    def compute_maps_and_logits(x, target=None):
        features, logits = compute_features_and_logits(model, x)
        target = logits.argmax(1, keepdim=True) if target is None else target
        (gradients,) = torch.autograd.grad(
            logits.gather(1, target).sum(), features, create_graph=True
        )
        cam = (gradients * features).sum(1, keepdim=True).relu()
        return F.interpolate(cam, x.shape[2:], mode="bilinear"), logits

    def loss_fn(x, y):
        def sample_crop_fn():  # One window for the whole batch minimizes the cost.
            window = torchvision.transforms.RandomResizedCrop.get_params(x, (0.08, 1), (0.75, 1.33))
            return lambda images: torchvision.transforms.functional.resized_crop(
                images, *window, x.shape[2:], antialias=False
            )

        crop_fn = sample_crop_fn()
        full_maps, logits = compute_maps_and_logits(x)
        crop_maps, crop_logits = compute_maps_and_logits(crop_fn(x), logits.argmax(1, keepdim=True))
        queries, keys = (F.normalize(maps.flatten(1)) for maps in (crop_maps, crop_fn(full_maps)))
        similarity = (queries @ queries.T).diagonal_scatter((queries * keys).sum(1))
        contrastive = -(similarity / 0.5).log_softmax(1).diagonal().mean()
        views = (logits, crop_logits, model(sample_crop_fn()(x)))
        return sum(F.cross_entropy(view, y) for view in views) + 0.5 * contrastive

    return loss_fn


def scale_min_max(maps):
    low, high = maps.amin((1, 2, 3), keepdim=True), maps.amax((1, 2, 3), keepdim=True)
    return (maps - low) / (high - low + 1e-12)


def make_dre_loss(model):
    """The authors' structure: per class, two Grad-CAM passes and one pass on the mixtures."""
    cam = attr.LayerGradCam(model, model.layer4)

    def compute_maps(x, label):  # Retains the graph to differentiate a loss on the maps.
        return scale_min_max(cam.attribute(x, label, grad_kwargs={"retain_graph": True}))

    def loss_fn(x, y):
        total_loss = F.cross_entropy(model(x), y)
        for label in y.unique().tolist():
            class_inputs = x[y == label].requires_grad_()
            partner = torch.randperm(len(class_inputs), device=x.device)
            t = torch.distributions.Beta(0.2, 0.2).sample((len(class_inputs), 1, 1, 1)).to(x.device)
            mixed = t * class_inputs + (1 - t) * class_inputs[partner]
            maps, mixed_maps = compute_maps(class_inputs, label), compute_maps(mixed, label)
            consistency = F.l1_loss(mixed_maps, t * maps + (1 - t) * maps[partner])
            sparsity = (maps.amax(2).mean() + mixed_maps.amax(2).mean()) / 2
            task = F.cross_entropy(model(mixed), y[y == label])
            total_loss = (
                total_loss + (consistency + 0.5 * sparsity + 0.1 * task) / model.fc.out_features
            )
        return total_loss

    return loss_fn


LOSS_FACTORIES = {
    "erm": make_erm_loss,
    "irm": make_irm_loss,
    "vrex": make_vrex_loss,
    "group_dro": make_group_dro_loss,
    "mixup": make_mixup_loss,
    "coral": make_coral_loss,
    "cgc": make_cgc_loss,
    "dre": make_dre_loss,
}
