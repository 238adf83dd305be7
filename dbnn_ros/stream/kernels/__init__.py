"""The four operations that take most of a step beside the network, in PyTorch and compiled."""
