"""The public path of ``load_model``."""

from dbnn_ros.model.bundle.model import Model, load_model

__all__ = ["Model", "load_model"]
