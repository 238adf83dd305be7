"""Scores results and reports them."""
