"""Preprocessing leads from a scan to the images that a network sees, and back, without torch."""
