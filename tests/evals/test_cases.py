import pytest

from goalgraph import InputError
from goalgraph.evals.cases import NO_ANSWER, read_cases

FILES = {
    "c.jsonl": '{"name": "a"}\n\n# a remark\n{"name": "b", "expect": "output =="}\n{"name": "c"}\n',
    "c.json": '[\n\t{"name": "a", "answer": ["[", {}]},\n\n\t{"name": "b",\n"expect": "("}, {"name": "c"}]',
    "d.json": '{"cases": [\n{"name": "a"}, // {\n\n{"name": "b", "expect": "("},\n{"name": "c"},\n]}',
    "c.yaml": "- name: a\n  answer: [1, {x: 2}]\n\n- name: b\n  expect: output ==\n- {name: c}\n",
    "d.yml": "cases:\n  - name: a\n\n  - name: b\n    expect: [output, output ==]\n  - name: c\n",
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_a_broken_case_is_named_with_its_line(tmp_path, name, encoding, newline):
    (path := tmp_path / name).write_text(FILES[name], encoding, newline=newline)
    a, b, c = read_cases(path)
    assert (a.name, a.fault, b.name, c.name, c.fault) == ("a", "", "b", "c", "")
    assert b.fault.startswith(f"{path}, line 4: expect: syntax error")


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ('{"name": "x", "answer": ', "can't be read as JSON"),
        ("3", "a case is an object"),
        ('{"anwser": 1}', "unknown key 'anwser' (did you mean 'answer'?)"),
        ('{"expect": "result > 1"}', "unknown name 'result'"),
        ('{"expect": "x = 1"}', "must end in an expression"),
        ('{"expect": ""}', "must end in an expression"),
        ('{"expect": false}', "`expect` is an expression as text"),
        ('{"expect": "await call(\'x\')"}', "can't call tools"),
        ('{"judge": true}', "`judge` is a rubric"),
        ('{"status": "ok"}', "`status` is one of"),
        ('{"goal": 3}', "`goal` is a goal's text"),
        ('{"name": "first"}', "its name is also that of"),
    ],
)
def test_what_breaks_a_case(tmp_path, line, fault):
    (path := tmp_path / "c.jsonl").write_text(f'{{"name": "first"}}\n{line}\n')
    first, second = read_cases(path)
    assert not first.fault
    assert second.name != first.name
    assert second.fault.startswith(f"{path}, line 2: ")
    assert fault in second.fault


def test_null_is_an_answer():
    assert [case.answer for case in read_cases([{"answer": None}, {}])] == [None, NO_ANSWER]


@pytest.mark.parametrize(("text", "message"), [("[]", "holds no cases"), ('{"a": 1}', "a list of cases")])
def test_a_file_without_cases_is_refused(tmp_path, text, message):
    (path := tmp_path / "c.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_cases(path)
