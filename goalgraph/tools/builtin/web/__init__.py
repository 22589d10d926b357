"""The `http_fetch` and `web_search` tools."""
