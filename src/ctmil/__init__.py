"""Multiple-instance classifiers for CT."""
