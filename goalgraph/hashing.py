"""Fingerprints of text. Stores and recordings hold them, so the recipe must stay as it is."""

import hashlib


def digest(text: str, length: int = 16) -> str:
    """So many hexadecimal digits, at most 64."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:length]
