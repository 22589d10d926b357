"""Language models behind one protocol: providers, OpenAI-compatible servers, a local one, recordings."""
