"""The tools at POST /mcp, through the official client."""
