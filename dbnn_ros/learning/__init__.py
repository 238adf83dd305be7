"""Makes a model: training, and fitting its posterior, novelty and calibration."""
