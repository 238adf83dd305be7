"""What training minimises."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from dbnn_ros.util.classes import ANOMALY, VOID

_DICE = 0.7
_OUTLIER_EXPOSURE = 0.1
"""Weight of the term that asks for even odds on pasted objects, which are a twentieth of the pixels."""
_FALSE_SAFE = 0.5
"""Weight of the term that gives each unsafe class, however small, an equal say in not being called safe."""
_SOFTENING = 2.0
"""The temperature of distillation. It lets the teacher's second choices count."""


def allowed_classes(sets: Sequence[Sequence[int]], classes: int, safe: Sequence[int]) -> Tensor:
    """256×C: the classes that are right for each label. For a pasted object, any unsafe class is."""
    allowed = torch.zeros(256, classes, dtype=torch.bool)
    for label, members in enumerate(sets):
        allowed[label, list(members)] = True
    allowed[ANOMALY] = True
    if len(safe) < classes:
        allowed[ANOMALY, list(safe)] = False
    return allowed


def segmentation_loss(logits: Tensor, labels: Tensor, allowed: Tensor | None = None) -> Tensor:
    """Cross-entropy plus a soft Dice term, which stands up for small classes.

    A label that stands for a set of classes costs -log Σ p over the set. On a pasted object the target is
    uniform over the unsafe classes (outlier exposure: Hendrycks et al., ICLR 2019). The loss is taken at a
    random sixth of the pixels: an unbiased estimate that spares upsampling the logits.
    """
    (batch, height, width), classes = labels.shape, logits.shape[1]
    if allowed is None:
        allowed = allowed_classes([(index,) for index in range(classes)], classes, ()).to(labels.device)
    chosen = torch.randint(height * width, (batch, height * width // 6), device=labels.device)
    places = torch.stack([(chosen % width + 0.5) / width, (chosen // width + 0.5) / height], dim=-1)
    sampled = F.grid_sample(logits, 2 * places[:, None] - 1, padding_mode="border", align_corners=False)
    truth = labels.flatten(1).gather(1, chosen)
    log_p, truth = sampled[:, :, 0].transpose(1, 2)[truth != VOID].log_softmax(dim=1), truth[truth != VOID]
    if not len(truth):
        return logits.sum() * 0
    right, unsafe = allowed[truth], allowed[ANOMALY]
    loss = -_log_sum(log_p, right).mean()
    if (single := truth < classes).any():
        p, one_hot = log_p[single].exp(), right[single]
        dice = (2 * (p * one_hot).sum(0) + 1) / ((p + one_hot).sum(0) + 1)
        present = one_hot.any(dim=0)
        loss = loss + _DICE * (1 - dice[present].mean())
        # Fifty pixels more in each count keep a class with a handful of them from ruling the step.
        by_class = -_log_sum(log_p[single], unsafe) @ one_hot.float() / (one_hot.sum(0) + 50)
        loss = loss + _FALSE_SAFE * by_class[unsafe].sum() / (present & unsafe).sum().clamp_min(1)
    if (pasted := truth == ANOMALY).any():
        loss = loss - _OUTLIER_EXPOSURE * log_p[pasted][:, unsafe].mean()
    return loss


def _log_sum(log_p: Tensor, members: Tensor) -> Tensor:
    return log_p.masked_fill(~members, -1e4).logsumexp(dim=1)


def _mean_where(losses: Tensor, taught: Tensor) -> Tensor:
    """The mean of N×h×w ``losses`` over the cells that lie in a finer mask."""
    counts = F.adaptive_avg_pool2d(taught.float(), (losses.size(1), losses.size(2))) > 0.8
    return (losses * counts).sum() / counts.sum().clamp_min(1)


def feature_loss(student: Tensor, teacher: Tensor, taught: Tensor) -> Tensor:
    """One less the cosine between feature maps."""
    student = F.interpolate(student, teacher.shape[2:], mode="bilinear")
    return _mean_where(1 - F.cosine_similarity(student, teacher), taught)


def distillation_loss(logits: Tensor, novelty: Tensor, answers: Tensor, taught: Tensor) -> Tensor:
    """How far the classes and the novelty are from a teacher's ``answers``."""
    answers = F.interpolate(answers, logits.shape[2:], mode="bilinear")
    soft, target = (values.div(_SOFTENING).log_softmax(dim=1) for values in (logits, answers[:, :-1]))
    classes = F.kl_div(soft, target, reduction="none", log_target=True).sum(dim=1)
    anomaly = F.binary_cross_entropy_with_logits(novelty[:, 0], answers[:, -1].sigmoid(), reduction="none")
    return _mean_where(_SOFTENING * classes + anomaly, taught)
