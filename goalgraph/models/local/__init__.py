"""llama.cpp on this machine: no key, and no server to set up."""
