"""Training has one loop, and the bag sources, objectives and checkpoints that it works with."""
