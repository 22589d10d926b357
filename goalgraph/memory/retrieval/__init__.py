"""What document search and long-term memory both use: words, embeddings and rankings."""
