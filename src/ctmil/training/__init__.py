"""One loop, and the objectives that it minimises."""
