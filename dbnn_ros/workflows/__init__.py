"""The jobs behind the dbnn commands."""
