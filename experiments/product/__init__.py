"""What measure.py runs. Each part takes a Run, and adds its tables to the results."""
