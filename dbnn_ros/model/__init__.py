"""The network and what goes with it: bundles, novelty, importers, and the backends that run a pass."""
