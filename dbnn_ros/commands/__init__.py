"""The dbnn commands: options in, a workflow called, a result printed.

Workflows are imported when a command runs, so that asking for help does not load torch.
"""
