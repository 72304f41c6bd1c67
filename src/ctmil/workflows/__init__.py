"""One module for each command, and the steps that they share."""
