"""Offers an OpenAPI service as an MCP server, through FastMCP: python bridge.py URL_OF_ITS_OPENAPI_JSON"""

import os
import sys
from urllib.parse import urljoin

import httpx2
from fastmcp import FastMCP
from mcp.types import ToolAnnotations


def add_hints(route, tool):
    """A tool without hints needs approval for each call, and FastMCP gives none. The method has them."""
    tool.annotations = ToolAnnotations(
        read_only_hint=route.method in ("GET", "HEAD"),
        idempotent_hint=route.method in ("GET", "HEAD", "PUT", "DELETE"),
    )


address = sys.argv[1]
headers = {"Authorization": f"Bearer {token}"} if (token := os.environ.get("API_TOKEN")) else {}
spec = httpx2.get(address, headers=headers).raise_for_status().json()
base = urljoin(address, (spec.get("servers") or [{"url": "/"}])[0]["url"])
client = httpx2.AsyncClient(base_url=base, headers=headers)
FastMCP.from_openapi(spec, client, mcp_component_fn=add_hints).run(show_banner=False)
