"""What soak.py runs against the real node. Each returns its figures and checks."""
