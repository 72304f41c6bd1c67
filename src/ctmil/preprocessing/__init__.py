"""From a scan to the images that a network sees, and back. Only `augment` imports torch."""
