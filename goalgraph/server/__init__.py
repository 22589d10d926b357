"""The HTTP API with its live page (start at `app`), and the MCP server (`mcp`)."""
