"""An existing app as both agent and environment. It runs unchanged, and is observed at its model requests."""
