"""Tools, in layers. A layer imports only those listed below it.

call           the toolbox, and the checks that every call passes
find           which tools a run has
builtin, mcp   the tools that come with goalgraph, and those of MCP servers
execute        one try of a call: on the event loop, in a thread or in a process
define         what a tool is
"""
