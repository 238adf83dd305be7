"""Every setting, once: default, range, unit and meaning."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from dbnn_ros.settings.declaration import Checked, setting
from dbnn_ros.settings.specs import BACKENDS, DEFAULT_METHOD, METHODS, Fusion, MethodSpec
from dbnn_ros.util.errors import SettingError

POLICY_SETTINGS = frozenset(
    (
        "temperature",
        "min_confidence",
        "max_epistemic",
        "min_support",
        "safe_classes",
        "min_contrast",
        "frozen_picture",
        "max_novelty",
        "min_safety",
        "unknown_rule",
    )
)
"""Live settings that judge a result without shaping the stream, so changing them keeps its state."""

MOUNTING_SETTINGS = ("self_mask", "rotation", "crop_left", "crop_top", "crop_right", "crop_bottom")
"""Settings that each of a node's cameras may have its own of."""

PRESETS: dict[str, dict[str, Any]] = {
    "fast": {
        "backend": "onnx-int8",
        "pass_probability": 0.02,
        "max_skips": 1,
        "y_size": 3,
        "max_tokens": 1200,
        "prefer_gpu": True,
    },
    "accurate": {"samples_per_frame": 4, "y_size": 16},
}


@dataclass(frozen=True)
class Settings(Checked):
    """Settings of a Segmenter."""

    method: str = setting(
        DEFAULT_METHOD, "How weight samples and frames are combined.", choices=tuple(METHODS)
    )
    backend: str = setting(
        "auto",
        "What runs the network. auto takes ONNX Runtime on a CPU and PyTorch on a GPU, but never int8 or "
        "bfloat16.",
        choices=("auto", *(name for name, spec in BACKENDS.items() if spec.selectable)),
    )
    device: str = setting(
        "auto",
        "auto, cpu, cuda or cuda:N. auto takes CUDA when it is present.",
        pattern=r"auto|cpu|cuda(:\d+)?",
        any_case=True,
    )
    half_precision: bool = setting(True, "Allow float16 on CUDA.")
    prefer_gpu: bool = setting(False, "Where device finds a GPU, use it even if backend names one for a CPU.")
    threads: int = setting(
        0, "CPU threads for inference, for the whole process. 0 is one for each core.", (0, 256)
    )
    seed: int = setting(0, "Seeds the weight set and the histograms.", (0, 2**31 - 1))
    samples: int = setting(30, "Size of the weight set (OCH_W).", (2, 256))
    learn_online: bool = setting(
        False,
        "About once a second, learn what depth or lidar says of a frame. It needs indoor, large or a "
        "learnt bundle.",
    )
    network_width: int = setting(0, "Pixels; frames are resized to this. 0 is the bundle's.", (0, 4096))
    network_height: int = setting(0, "Pixels. 0 is the bundle's.", (0, 4096))
    max_tokens: int = setting(
        0,
        "On a CPU, a DINOv2 model's own size is lowered to about this many tokens. 0 is no limit.",
        (0, 100_000),
    )
    follow_shape: bool = setting(
        False, "Give the network as many pixels in the camera's own shape, in place of stretching each frame."
    )

    self_mask: str = setting(
        "", "A picture in the camera's shape: white on the robot's own body, and black elsewhere.", live=True
    )
    rotation: int = setting(
        0, "Degrees clockwise that turn the picture upright: 0, 90, 180 or 270.", (0, 270), live=True
    )
    crop_left: int = setting(
        0, "Camera pixels left out on that side, before any rotation.", (0, 16384), live=True
    )
    crop_top: int = setting(0, "The same at the top.", (0, 16384), live=True)
    crop_right: int = setting(0, "The same on the right.", (0, 16384), live=True)
    crop_bottom: int = setting(0, "The same at the bottom.", (0, 16384), live=True)

    samples_per_frame: int = setting(1, "Passes on a frame that is not skipped.", (1, 32), live=True)
    burst: int = setting(
        4, "Passes on a frame with little history, as after a reset or a cut.", (1, 32), live=True
    )
    pass_probability: float = setting(
        1.0,
        "sigma(phi) of OCH_Z. Below 1, frames are skipped and flow carries the result.",
        (0.01, 1.0),
        live=True,
    )
    max_skips: int = setting(2, "Most frames skipped in a row.", (0, 30), live=True)
    z_size: int = setting(10, "K of OCH_Z: recent frames kept, on average.", (1, 100), live=True)
    z_decay: float = setting(1.3, "lambda of OCH_Z.", (1e-06, 100.0), live=True)
    y_size: int = setting(4, "K of OCH_Y: predictions kept.", (1, 64), live=True)
    y_decay: float = setting(1.0, "lambda of OCH_Y. Larger forgets sooner.", (1e-06, 100.0), live=True)
    search: str = setting("exact", "Nearest-codevector search.", choices=("exact", "hashed"), live=True)
    trust_scale: float = setting(
        8.0,
        "Grey levels. History that misfits the frame by this much keeps 37% of its weight.",
        (1.0, 255.0),
        live=True,
    )
    trust_contrast: float = setting(
        0.25, "The share of the local contrast that is added to trust_scale.", (0.0, 2.0), live=True
    )
    burst_share: float = setting(
        0.15,
        "A burst runs when this share of the picture, beyond the usual, loses its history.",
        (0.0, 1.0),
        live=True,
    )
    cut_share: float = setting(
        0.25,
        "The state resets when this share of the picture, beyond the usual, loses its history.",
        (0.0, 1.0),
        live=True,
    )
    max_gap: float = setting(
        0.5, "Seconds. The state resets after a longer gap between stamps.", (0.001, 3600.0), live=True
    )
    paper_size: int = setting(10, "K of both histograms of dbnn-paper.", (1, 100), live=True)
    paper_decay: float = setting(1.3, "lambda of both histograms of dbnn-paper.", (1e-06, 100.0), live=True)
    ema_decay: float = setting(0.25, "Weight that ema's past keeps each frame.", (0.0, 0.99), live=True)

    min_contrast: float = setting(
        1.5,
        "Grey levels. A frame with less detail counts as covered. 0 turns the lens checks off.",
        (0.0, 50.0),
        live=True,
    )
    lens_network: bool = setting(
        True, "Find mud in a single frame, with a network that learnt from non-commercial data.", live=True
    )
    frozen_picture: str = setting(
        "warn",
        "What a picture that stops changing gives. warn is an error while odometry moves, nothing while it "
        "stands, and a warning with no odometry. error makes every output cautious in each case.",
        choices=("warn", "error", "ignore"),
        live=True,
    )
    temperature: float = setting(
        0.0, "Divides the log-probabilities. 0 is the bundle's.", (0.0, 100.0), live=True
    )
    min_confidence: float = setting(
        -1.0, "A less confident pixel is unknown. Below 0 is the bundle's.", (-1.0, 1.0), live=True
    )
    max_epistemic: float = setting(
        -1.0, "Nats. A pixel with more is unknown. Below 0 is the bundle's.", (-1.0, 10.0), live=True
    )
    min_support: float = setting(
        1.2, "A pixel with fewer effective samples is unknown. dnn ignores this.", (0.0, 64.0), live=True
    )
    max_novelty: float = setting(
        -1.0,
        "A pixel with more novelty is unknown. Below 0 is the bundle's; 1 turns it off.",
        (-1.0, 1.0),
        live=True,
    )
    min_safety: float = setting(
        -1.0,
        "Safe ground that is less probable than this is unknown. Below 0 is the bundle's; 0 turns it off.",
        (-1.0, 1.0),
        live=True,
    )
    unknown_rule: str = setting(
        "auto",
        "Whether min_confidence, max_epistemic and min_support mark all pixels past them, or only patches "
        "that are likely wrong. auto is patches, but pixels for a limit that you set tighter than the "
        "bundle's, and for a bundle of format 1.",
        choices=("auto", "pixels", "patches"),
        live=True,
    )
    safe_classes: tuple[str, ...] = setting(
        (), "Classes that are no hazard. Empty means the bundle's, or else road.", live=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        sides = (self.network_width, self.network_height)
        if sides != (0, 0) and min(sides) < 32:
            raise SettingError(f"network_width and network_height must both be 0 or at least 32, not {sides}")
        if self.rotation % 90:
            raise SettingError(f"rotation must be 0, 90, 180 or 270, not {self.rotation}")
        if 0 < self.temperature < 0.01:
            raise SettingError(f"temperature must be 0 or at least 0.01, not {self.temperature}")

    @property
    def method_spec(self) -> MethodSpec:
        return METHODS[self.method]

    @property
    def usual_passes(self) -> int:
        """Passes on a frame that is neither skipped nor given a burst."""
        return self.samples if self.method_spec.fusion is Fusion.MONTE_CARLO else self.samples_per_frame

    @classmethod
    def create(cls, preset: str | None = None, **values: Any) -> Settings:
        """The defaults, then a preset, then ``values``."""
        cls.check_names(values)
        chosen = NodeSettings.rules()["preset"].check("preset", preset or "")
        named = {"prefer_gpu": False} if "backend" in values else {}  # The user's own choice stands.
        return cls(**{**PRESETS.get(chosen, {}), **named, **values})


@dataclass(frozen=True)
class NodeSettings(Checked):
    """What the node has beyond Settings."""

    bundle: str = setting(
        "", "The model: a bundle's folder, or default, large or indoor. Empty is default.", live=True
    )
    save_folder: str = setting("", "Where ~/save puts its bundles. Empty is dbnn in ROS_HOME.", live=True)
    preset: str = setting(
        "", "Changes the defaults of other settings. Read at start only.", choices=("", *PRESETS)
    )
    autostart: bool = setting(True, "Configure and activate at start, with no lifecycle manager.")
    cameras: tuple[str, ...] = setting(
        (),
        "Names such as front and rear, of letters, digits and underscores. Empty is one camera.",
        pattern=r"[A-Za-z_][A-Za-z0-9_]*",
    )
    input_reliability: str = setting(
        "auto",
        "QoS of the image subscription. auto matches the camera.",
        choices=("auto", "reliable", "best_effort"),
        live=True,
    )
    output_reliability: str = setting(
        "reliable", "QoS of the image outputs.", choices=("reliable", "best_effort")
    )
    output_depth: int = setting(2, "Queue depth of the image outputs.", (1, 100))
    bit_depth: int = setting(16, "Bits in use in 16-bit images, such as 10 or 12.", (8, 16), live=True)
    output_width: int = setting(0, "Pixels. 0 is the camera's.", (0, 8192), live=True)
    output_height: int = setting(0, "Pixels. 0 is the camera's.", (0, 8192), live=True)
    max_rate: float = setting(
        0.0,
        "The most frames a second for each camera; one with a burst counts as two. 0 is no limit.",
        (0.0, 1000.0),
        live=True,
    )
    max_age: float = setting(
        2.0,
        "Seconds. A frame whose stamp is older is an error, with cautious outputs. With 0, a frame's age "
        "counts from its arrival.",
        (0.0, 3600.0),
        live=True,
    )
    stale_after: float = setting(
        1.0,
        "Seconds with no usable frame before the status is an error.",
        (0.05, 3600.0),
        live=True,
    )

    speed_limit_input: str = setting(
        "",
        "A topic of other speed limits, such as a speed filter's. ~/speed_limit is then the lower of the "
        "two.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 < self.max_rate < 0.5:
            raise SettingError(f"max_rate must be 0 or at least 0.5, not {self.max_rate}")
