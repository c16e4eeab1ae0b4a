"""Moved to `endings`."""

from ..endings import find_outage as find_outage
