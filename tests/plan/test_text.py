import pytest

from goalgraph.plan.text import decode_text, is_binary

WESTERN = ["Café crème à Zürich", "señor, ¿qué tal?", "It’s “fine” — €5", "Straße", "é", "São João, ação"]
OTHERS = [
    ("cp1251", "Сколько людей живёт в Москве и сколько в Петербурге?"),
    ("cp1250", "Zażółć gęślą jaźń, proszę policzyć wszystkie słowa w książce"),
    ("cp1253", "Πόσοι άνθρωποι ζουν στην Αθήνα και πόσοι στη Θεσσαλονίκη;"),
    ("cp932", "東京とパリの人口の差を計算してください。結果は表にまとめます。"),
    ("gb18030", "请计算北京和上海的人口差异，并且把结果写在一个表格里面。"),
]


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("words", WESTERN)
def test_western_text_is_read_in_any_encoding(words, encoding):
    text = f'{{"goal": "{words}"}}\r\n'
    assert decode_text(text.encode(encoding)) == text
    assert not is_binary(text.encode(encoding))


@pytest.mark.parametrize(("encoding", "words"), OTHERS)
def test_other_windows_code_pages_are_recognised(encoding, words):
    text = f'{{"goal": "{words}"}}'
    assert decode_text(text.encode(encoding)) == text


def test_utf8_that_is_cut_inside_a_character_stays_utf8():
    assert decode_text("éèê à é".encode()[:-1]) == "éèê à \ufffd"


def test_an_accent_far_into_a_file_is_found():
    text = "plain\n" * 50_000 + "café"
    assert decode_text(text.encode("cp1252")) == text


def test_pictures_and_archives_are_binary():
    assert is_binary(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01")
    assert is_binary(b"PK\x03\x04\x14\0\0\0\x08\0")
    assert not is_binary(b"")
