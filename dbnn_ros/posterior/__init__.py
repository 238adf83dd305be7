"""The INF weight posterior: curvature, sparsification and sampling. Knows tensors only."""
