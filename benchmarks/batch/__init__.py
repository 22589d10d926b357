"""One job on many rows, through the command line."""
