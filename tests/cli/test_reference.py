from scripts.write_reference import pages


def test_the_generated_pages_are_current():
    stale = [path.name for path, text in pages() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run: python scripts/write_reference.py"
