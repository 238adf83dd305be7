"""Online codevector histograms and the DBNN step. Knows tensors only."""
