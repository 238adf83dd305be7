"""Scores the results that a live node published, from a recording of its topics."""

from __future__ import annotations

import json
import math

import numpy as np

from dbnn_ros.data.recordings.bag_source import BagLabels, camera_topic, other_image_topics
from dbnn_ros.data.recordings.bags import Bag, ByStamp
from dbnn_ros.data.recordings.frames import Selection
from dbnn_ros.data.recordings.options import SourceOptions
from dbnn_ros.evaluation.records import TallyState
from dbnn_ros.evaluation.tally import Tally
from dbnn_ros.evaluation.truth import Truth
from dbnn_ros.images.codec import read_output, read_pixels
from dbnn_ros.images.resize import resize_labels, size_of
from dbnn_ros.util.conventions import stamp_ns
from dbnn_ros.util.errors import SourceError

_MAPS = ("confidence", "entropy", "epistemic", "hazard", "novelty")


def _check_classes(bag: Bag, prefix: str, names: tuple[str, ...]) -> None:
    for topic in {f"{prefix}/model_info", f"{prefix.rpartition('/')[0]}/model_info"} & set(bag.topics):
        for raw in bag.read(topic):
            theirs = json.loads(bag.parse(topic, raw).data)["classes"]
            if tuple(theirs) != names:
                raise SourceError(
                    f"{prefix} was recorded with other classes ({', '.join(theirs)}); pass its --bundle"
                )


def _selected_stamps(bag: Bag, prefix: str, options: SourceOptions, selection: Selection) -> set[int] | None:
    """Frame numbers count the camera's frames where the bag has them, as the node may drop some."""
    if selection == Selection():
        return None
    topic = camera_topic(bag, options) if other_image_topics(bag, options) else f"{prefix}/labels"
    return {stamp_ns(bag.parse(topic, raw)) for i, raw in enumerate(bag.read(topic)) if i in selection}


def score_recorded(
    bag: Bag, prefix: str, options: SourceOptions, selection: Selection, safe: tuple[int, ...]
) -> TallyState:
    """The topics hold no full probabilities, so there is no NLL or Brier score."""
    assert options.classes is not None
    classes = len(options.classes)
    _check_classes(bag, prefix, options.classes.names)
    wanted = _selected_stamps(bag, prefix, options, selection)
    truths = BagLabels(bag, options) if options.label_topic else None
    topics = {name: f"{prefix}/{name}" for name in _MAPS}
    maps = {name: ByStamp(bag, topic) for name, topic in topics.items() if topic in bag.image_topics}
    tally = Tally(classes)
    for raw in bag.read(f"{prefix}/labels"):
        message = bag.parse(f"{prefix}/labels", raw)
        stamp = stamp_ns(message)
        if stamp not in maps["confidence"] or (wanted is not None and stamp not in wanted):
            continue
        labels = read_pixels(message, "u1")[..., 0]
        if labels.max() > classes:
            raise SourceError(f"{prefix}/labels has the id {labels.max()}; pass the --bundle that made it")
        confidence = read_pixels(maps["confidence"][stamp], "u1")[..., 0] / np.float32(255)
        trusted = bool(confidence.any())
        labelled = truths is not None and stamp in truths.messages
        tally.add(confidence=float(confidence.mean()), untrusted=not trusted, labelled=labelled)
        tally.follow(labels if trusted else None)
        for name in ("entropy", "epistemic"):
            if trusted and name in maps and stamp in maps[name]:
                tally.add(**{name: float(read_pixels(maps[name][stamp], "f4").mean())})
        if truths and labelled:
            truth = Truth(truths.read(stamp), classes, truths.grouping, safe, options.classes.find("sky"))
            images = {name: read_output(found[stamp]) for name, found in maps.items() if stamp in found}
            _score(tally, truth, images | {"labels": labels})
    if truths and not tally.sums["labelled"]:
        raise SourceError(f"no label on {truths.topic} has the header stamp of a result on {prefix}")
    return tally.state()


def _score(tally: Tally, truth: Truth, images: dict[str, np.ndarray]) -> None:
    # The node may have had an output size of its own.
    sized = {name: resize_labels(image, size_of(truth.ids)) for name, image in images.items()}
    labels, most = sized.pop("labels"), np.float32(math.log(truth.classes))
    shares = {name: m / (np.float32(255) if m.dtype == np.uint8 else most) for name, m in sized.items()}
    confidence = shares.pop("confidence")
    if truth.has_classes:
        tally.scores["calibrated"].add(truth.of_classes, *truth.regrouped(labels, confidence))
    if truth.grouping.has_obstacles(truth.classes):
        tally.safety.rank(truth, shares)
    if "hazard" in shares:
        tally.safety.add(truth, shares["hazard"])
