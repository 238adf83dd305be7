"""What is published or written about a frame."""
