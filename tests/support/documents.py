"""Small documents, indexes and embedders for the tests of memory/."""

import zlib
from contextlib import closing

import numpy as np

from goalgraph.errors import InputError
from goalgraph.memory.documents.index import Index
from goalgraph.memory.documents.search import Searcher
from goalgraph.memory.retrieval.embeddings import Embedder, open_embedder
from goalgraph.memory.retrieval.words import terms
from tests.support.needs import need


def silent(text, fraction):
    pass


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return {name: folder / name for name in files}


def word_embedder(name="words", width=64, seen=None, same=None):
    """Hashed bags of words. `same` maps words to their synonyms; `seen` collects the texts."""

    def encode(texts):
        if seen is not None:
            seen.extend(text for text in texts if text != "goalgraph")
        return word_vectors(texts, width, same or {})

    return Embedder(name, encode)


def word_vectors(texts, width, same):
    vectors = np.zeros((len(texts), width), np.float32)
    for row, text in zip(vectors, texts, strict=True):
        for word in terms(text):
            row[zlib.crc32(same.get(word, word).encode()) % width] += 1
    return vectors


def real_embedder(folder):
    try:
        return open_embedder("local", folder, silent, print)
    except InputError as error:
        need(False, str(error))


def searcher_over(folder, files, embedder=None, chunk_size=800):
    index = Index(folder / "store" / "index.db")
    assert index.update(write(folder, files), chunk_size, silent) == []
    if embedder:
        index.embed(embedder, silent)
    return Searcher(index, embedder, silent)


def update(path, files, embedder=None, chunk_size=800, progress=silent):
    """One run's visit to an index: what it could not read, and what it then holds."""
    with closing(Index(path)) as index, index.exclusively(progress):
        flaws = index.update(files, chunk_size, progress)
        if embedder:
            index.embed(embedder, progress)
        with index.reading() as db:
            return flaws, db.execute("SELECT id, file, text FROM chunks ORDER BY file, id").fetchall()


def pdf(*pages, title=None, password=None):
    """A PDF with some lines of text on each page."""
    import io

    from pypdf import PdfWriter
    from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

    def named(**entries):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})

    writer = PdfWriter()
    font = named(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for text in pages:
        page, content = writer.add_blank_page(600, 800), DecodedStreamObject()
        lines = " 0 -14 Td ".join(f"({line}) Tj" for line in text.split("\n"))
        content.set_data(f"BT /F1 12 Tf 50 700 Td {lines} ET".encode())
        page[NameObject("/Resources")] = named(Font=named(F1=font))
        page.replace_contents(content)
    if title:
        writer.add_metadata({"/Title": title})
    if password:
        writer.encrypt(password, algorithm="RC4-128")
    data = io.BytesIO()
    writer.write(data)
    return data.getvalue()


def saved(document):
    import io

    document.save(data := io.BytesIO())
    return data.getvalue()


def word(*paragraphs):
    import docx

    document = docx.Document()
    for text in paragraphs:
        document.add_paragraph(text)
    return saved(document)


def slides(*texts, hidden=()):
    import pptx

    deck = pptx.Presentation()
    for number, text in enumerate(texts, 1):
        slide = deck.slides.add_slide(deck.slide_layouts[6])
        slide.shapes.add_textbox(0, 0, 100, 100).text_frame.text = text
        if number in hidden:
            slide.element.set("show", "0")
    return saved(deck)
