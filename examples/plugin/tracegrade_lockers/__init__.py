"""An example plug-in for tracegrade. Its pyproject.toml registers each part."""
