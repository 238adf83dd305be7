"""The rendered drive that the demo and the tests use."""
