"""The networks, their novelty models, and the shipped bundles."""
