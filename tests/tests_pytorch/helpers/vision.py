"""Small networks of four common kinds, each with its loss. They take images of 16 by 16."""

import torch
import torch.nn.functional as F
from torch import nn


def unit(channels_in, channels_out, size=3, stride=1, groups=1, activation=nn.ReLU):
    convolution = nn.Conv2d(channels_in, channels_out, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(channels_out), activation())


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(unit(3, 4), nn.MaxPool2d(3, 2, 1))
        self.frozen = nn.BatchNorm2d(4)
        self.branch = nn.Sequential(unit(4, 8, stride=2), unit(8, 8, activation=nn.Identity))
        self.shortcut, self.head = unit(4, 8, 1, 2, activation=nn.Identity), nn.Linear(8, 3)

    def forward(self, images):
        features = self.frozen.eval()(self.stem(images))
        return self.head(F.adaptive_avg_pool2d(F.relu(self.branch(features) + self.shortcut(features)), 1).flatten(1))

    def loss(self, output, labels, masks, boxes):
        return F.cross_entropy(output, labels)


class EfficientNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = unit(3, 4, stride=2, activation=nn.SiLU)
        self.expand = nn.Sequential(unit(4, 8, 1, activation=nn.ReLU6), unit(8, 8, 5, groups=8, activation=nn.SiLU))
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 2, 1), nn.SiLU(), nn.Conv2d(2, 8, 1))
        self.project, self.head = unit(8, 4, 1, activation=nn.Identity), nn.Linear(4, 3)

    def forward(self, images):
        features = self.stem(images)
        wide = self.expand(features)
        return self.head((features + self.project(wide * self.gate(wide).sigmoid())).mean((2, 3)))

    def loss(self, output, labels, masks, boxes):
        return F.cross_entropy(output, labels, label_smoothing=0.1)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.top, self.middle = unit(3, 4, activation=nn.ELU), unit(4, 4, activation=nn.SELU)
        self.bottom = nn.Sequential(nn.Conv2d(4, 4, 3, 1, 1), nn.InstanceNorm2d(4, track_running_stats=True))
        self.up, self.head = nn.ConvTranspose2d(8, 4, 1), nn.Conv2d(8, 3, 1)

    def forward(self, images):
        top = self.top(images)
        middle = self.middle(F.max_pool2d(top, 2))
        bottom = F.interpolate(self.bottom(F.avg_pool2d(middle, 3, ceil_mode=True)), scale_factor=2.7)
        merged = F.interpolate(self.up(torch.cat([middle, bottom], 1)), scale_factor=2, mode="bilinear")
        return self.head(torch.cat([top, merged], 1))

    def loss(self, output, labels, masks, boxes):
        overlap = (output.softmax(1) * F.one_hot(masks, 3).movedim(-1, 1)).mean()
        return F.cross_entropy(output, masks) - overlap


class Detector(nn.Module):
    """A box and a score for each of 4 by 4 cells. The cell that holds an image's box must find it."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(unit(3, 4, stride=2, activation=nn.Mish), nn.AdaptiveMaxPool2d(4), nn.Conv2d(4, 5, 1))

    def forward(self, images):
        return self.body(images).flatten(2).transpose(1, 2)

    def loss(self, output, labels, masks, boxes):
        centers = ((boxes[:, :2] + boxes[:, 2:]) * 8).long() // 4
        cells = centers[:, 0] * 4 + centers[:, 1]
        found = output[torch.arange(len(cells), device=cells.device), cells, :4].sigmoid()
        sides = (torch.minimum(found[:, 2:], boxes[:, 2:]) - torch.maximum(found[:, :2], boxes[:, :2])).clamp(min=0)
        scores, targets = output[..., 4], F.one_hot(cells, 16).float()
        focal = (
            F.binary_cross_entropy_with_logits(scores, targets, reduction="none") * (scores.sigmoid() - targets) ** 2
        )
        return (
            F.smooth_l1_loss(found, boxes, beta=0.1) + F.huber_loss(found, boxes) - sides.prod(1).mean() + focal.mean()
        )
