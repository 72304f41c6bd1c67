"""Attention MIL pools the instances of a bag by learned weights. Both papers use it."""
