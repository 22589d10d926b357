"""Search over a goal's documents: finding, reading, chunking, indexing, searching and citing them."""
