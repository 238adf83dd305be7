"""Pictures and recordings: reading real ones, and making synthetic ones."""
