"""Losses, augmentations, recipes and one loop."""
