"""Runs ``dbnn segment`` and ``dbnn evaluate`` over one recording or many."""
