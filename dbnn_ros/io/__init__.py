"""The stored model: its manifest, its tensor files, and the live objects made from them."""
