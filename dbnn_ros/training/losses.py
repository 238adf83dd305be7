"""What training minimises."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from dbnn_ros.synthetic.objects import STRANGE

_DICE = 0.7
_DOUBT = 0.1
"""Weight of the term that asks for even odds on strange objects. They are about a twentieth of the pixels."""


def segmentation_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy plus a soft Dice term, which stands up for small classes.

    It is taken at a random sixth of the pixels: an unbiased estimate that spares upsampling the
    logits. On a strange object the right answer is no class, so the target is uniform (outlier
    exposure: Hendrycks et al., ICLR 2019).
    """
    batch, height, width = labels.shape
    chosen = torch.randint(height * width, (batch, height * width // 6), device=labels.device)
    places = torch.stack([(chosen % width + 0.5) / width, (chosen // width + 0.5) / height], dim=-1)
    sampled = F.grid_sample(logits, 2 * places[:, None] - 1, padding_mode="border", align_corners=False)
    rows, truth = sampled[:, :, 0].transpose(1, 2), labels.flatten(1).gather(1, chosen)
    strange, scored = truth == STRANGE, truth < STRANGE
    log_p, truth = rows[scored].log_softmax(dim=1), truth[scored]
    if not len(truth):
        return logits.sum() * 0
    p, one_hot = log_p.exp(), F.one_hot(truth, log_p.shape[1])
    dice = (2 * (p * one_hot).sum(0) + 1) / ((p + one_hot).sum(0) + 1)
    loss = F.nll_loss(log_p, truth) + _DICE * (1 - dice[one_hot.sum(0) > 0].mean())
    return loss - _DOUBT * rows[strange].log_softmax(dim=1).mean() if strange.any() else loss


def feature_loss(student: Tensor, teacher: Tensor, labels: Tensor) -> Tensor:
    """One less the cosine between feature maps, except where something was pasted or padded."""
    real = F.adaptive_avg_pool2d((labels < STRANGE).float(), (teacher.size(2), teacher.size(3))) > 0.8
    student = F.interpolate(student, teacher.shape[2:], mode="bilinear")
    return ((1 - F.cosine_similarity(student, teacher)) * real).sum() / real.sum().clamp_min(1)
