"""Random augmentations."""
