"""Ways to run a network under weight sample i."""
