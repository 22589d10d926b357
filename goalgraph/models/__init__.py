"""Language models behind one protocol: hosted providers, OpenAI-compatible servers, llama.cpp, replays.

`pool` chooses a run's models, and `connector` turns their settings into routes. Every call then goes through
`calls`, and out through one of the `clients`.
"""
