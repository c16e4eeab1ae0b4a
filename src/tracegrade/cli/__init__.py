"""The command line: a module for each command, which parses its arguments, calls `api` and prints."""

from .app import main

__all__ = ["main"]
