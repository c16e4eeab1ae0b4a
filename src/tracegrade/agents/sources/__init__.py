"""Digests of what an agent is made of, so that a run never mixes the attempts of two agents."""

from .digests import SETTINGS, sources_of_command, sources_of_file, sources_of_object

__all__ = ["SETTINGS", "sources_of_command", "sources_of_file", "sources_of_object"]
