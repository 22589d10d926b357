"""PDF, Word and PowerPoint files as text, for the file tools and for a goal's `documents`."""
