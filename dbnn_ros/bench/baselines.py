"""The ordinary segmentation nodes that the benchmark compares against.

Each is what a careful user would write: resize, normalise, one pass, upsample, softmax, max.
"""

from __future__ import annotations

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dbnn_ros.bundle.model import trained_network
from dbnn_ros.bundle.store import Bundle
from dbnn_ros.images.resize import Size
from dbnn_ros.networks.graph import Graph


class PlainTorch:
    """Eager fp32 PyTorch, with the network as it was trained."""

    def __init__(self, bundle: Bundle, size: Size, device: torch.device) -> None:
        self._input = bundle.manifest.input
        self._network, self._size, self._device = trained_network(bundle).to(device), size, device

    def _logits(self, image: Tensor) -> Tensor:
        return self._network(image)

    @torch.inference_mode()
    def __call__(self, rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pixels = torch.from_numpy(cv2.resize(rgb, self._size)).to(self._device)
        logits = self._logits(self._input.normalise(pixels[None]))
        confidence, labels = (
            F.interpolate(logits, rgb.shape[:2], mode="bilinear")[0].softmax(dim=0).max(dim=0)
        )
        return labels.to(torch.uint8).cpu().numpy(), confidence.cpu().numpy()


class PlainOnnx(PlainTorch):
    """ONNX Runtime fp32 on the CPU. Its threads sleep after a run, or they would slow the softmax."""

    def __init__(self, bundle: Bundle, size: Size) -> None:
        import onnxruntime as ort

        from dbnn_ros.backends.onnx_backend import export

        super().__init__(bundle, size, torch.device("cpu"))
        options = ort.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = ort.InferenceSession(
            export(Graph(self._network), size), options, ["CPUExecutionProvider"]
        )

    def _logits(self, image: Tensor) -> Tensor:
        return torch.from_numpy(self._session.run(None, {"image": image.numpy()})[0])
