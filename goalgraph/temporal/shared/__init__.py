"""What clients and workers exchange: Temporal's messages, and the files in shared storage."""
