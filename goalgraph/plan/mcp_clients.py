"""Reads MCP configurations as other clients write them: Claude, Cursor, Cline, VS Code, Windsurf, Gemini."""

from __future__ import annotations

from typing import Any

SYNONYMS = {
    "serverUrl": "url",
    "httpUrl": "url",
    "transport": "type",
    "transportType": "type",
    "includeTools": "tools",
    "excludeTools": "disabled_tools",
    "auth": "oauth",
}
_APPROVALS = ("autoApprove", "autoApproveTools", "alwaysAllow", "trust")
_FILE_KEYS = ("inputs", "globalShortcut", "preferences")  # these stand beside the servers
# A key that restricts a server is never listed here, since ignoring it would lift the restriction.
FOREIGN_KEYS = (
    *_APPROVALS,
    *_FILE_KEYS,
    *("name", "description", "icon", "version", "gallery", "dev", "source", "watchPaths"),
)


def with_our_servers_key(goal: Any) -> Any:
    """A goal's data with a pasted configuration's servers under `mcpServers`."""
    if not isinstance(goal, dict) or goal.keys().isdisjoint(("mcpServers", "servers", "mcp")):
        return goal
    goal = dict(goal)
    servers: dict[str, Any] = {}
    beside = {key: goal.pop(key) for key in _FILE_KEYS if key in goal}
    for key in ("mcpServers", "servers", "mcp"):
        given = goal.pop(key, None)
        if _is_whole_file(given):
            beside |= {name: given[name] for name in _FILE_KEYS if name in given}
            given = given.get("mcpServers") or given.get("servers")
        if not isinstance(given, dict | None):
            return {**goal, "mcpServers": given}  # for the form to report
        if twice := servers.keys() & (given or {}).keys():
            raise ValueError(f"the MCP server {min(twice)!r} is given twice")
        servers |= given or {}
    # A form keeps only its own keys, so the note on these goes with the first server.
    first = next((name for name, entry in servers.items() if isinstance(entry, dict)), None)
    if first is not None:
        servers[first] = {**servers[first], **{key: True for key, value in beside.items() if value}}
    return {**goal, "mcpServers": servers}


def _is_whole_file(given: Any) -> bool:
    """Whether these are a configuration file's keys, as opposed to servers of which one has such a name."""
    if not isinstance(given, dict):
        return False
    inner = [given[key] for key in given if key not in (*_FILE_KEYS, "$schema")]
    return (
        len(inner) == 1
        and not given.keys().isdisjoint(("mcpServers", "servers"))
        and isinstance(inner[0], dict)
        and all(isinstance(entry, dict) for entry in inner[0].values())
    )


def with_our_keys(entry: dict[str, Any]) -> dict[str, Any]:
    """A server's entry with goalgraph's names for the keys that mean the same."""
    ours: dict[str, Any] = {}
    for written, value in entry.items():
        key = SYNONYMS.get(written, written)
        if written == "enabled" and isinstance(value, bool):
            key, value = "disabled", not value
        elif written == "env" and isinstance(value, dict):
            value = {name: text for name, text in value.items() if text is not None}
        if ours.setdefault(key, value) != value:
            raise ValueError(f"the key {key!r} is given twice, once as {written!r}")
    return ours


def ignored_keys_note(keys: dict[str, Any]) -> str:
    """What to tell the user of the keys that only concern another client. Empty ones say nothing."""
    ignored = [key for key, value in keys.items() if value]
    if not ignored:
        return ""
    note = f"ignored, as only other clients use them: {', '.join(f'`{key}`' for key in ignored)}"
    approves = any(key in _APPROVALS for key in ignored)
    return f"{note}. To let a tool run unasked, list it in `allow`" if approves else note
