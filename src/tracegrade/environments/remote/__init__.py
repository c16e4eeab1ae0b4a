"""Servers that already exist, as environments: MCP servers (`mcp`) and HTTP APIs (`openapi`).

`environment` has what they share, and `catalog` turns a server's tools into the agent's.
"""
