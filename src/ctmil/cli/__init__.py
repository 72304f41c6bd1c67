"""The command line. It parses, calls the Python function of the same name, and prints."""

from ctmil.cli.commands import main

__all__ = ["main"]
