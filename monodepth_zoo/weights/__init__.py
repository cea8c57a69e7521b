"""The manifest, checkpoint files, and where they come from."""
