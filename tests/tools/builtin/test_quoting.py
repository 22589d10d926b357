"""Referenced values in shell commands, Python and SQL, checked by the real interpreters."""

import shutil
import subprocess
from contextlib import suppress

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goalgraph.plan.references import BadReference, Inserted, fill
from goalgraph.tools.builtin.commands.python_quoting import join_code
from goalgraph.tools.builtin.commands.shell_quoting import join_command
from goalgraph.tools.builtin.tables.sql_quoting import join_sql
from tests.support.needs import need

AWKWARD = [
    "two  words *",
    "",
    'it\'s "quoted" \\',
    "'; touch made; '",
    '"; touch made; "',
    "$(touch made) `touch made` $HOME é",
    "line\nEOF\ntouch made\n# ) }",
    "' OR 1=1 -- $$ */ {x} \\n",
]


def filled(template, value, join):
    return fill(template, {"v": value}.get, join)


@pytest.mark.parametrize("shell", ["bash", "dash"])
@pytest.mark.parametrize(
    "template",
    [
        "printf '[%s]' {{v}}",
        "printf %s '[{{v}}]'",
        'printf %s "[{{v}}]"',
        "printf %s \\[{{v}}\\]",
        "printf %s \"$(printf '[%s]' {{v}})\"",
        'printf %s "$(printf %s "[{{v}}]")"',
        "printf %s \"$(printf %s '[{{v}}]')\"",
        "printf %s \"`printf '[%s]' {{v}}`\"",
        'printf %s "[${unset:-{{v}} }]" | sed "s/ ]$/]/"',
        "# it's a comment about {{v}}\nprintf '[%s]' {{v}}",
        ": \\' \"'\" '\"' a#b; printf '[%s]' {{v}}",
        "(printf '[%s]' {{v}})",
        "case x in x) printf '[%s]' {{v}};; esac",
        "f() { printf '[%s]' {{v}}; }; f",
        "cat <<EOF\n[{{v}}]\nEOF",
        "cat <<'EOF'\n[{{v}}]\nEOF",
        'cat <<-"THE END"\n\t[{{v}}]\n\tTHE END',
        ": <<EOF\nit's\nEOF\nprintf '[%s]' {{v}}",
    ],
)
def test_a_value_is_one_word_in_any_shell_context(tmp_path, shell, template):
    need(shutil.which(shell), f"{shell} is not installed")
    script = "\nprintf '\\0'\n".join(filled(template, value, join_command) for value in AWKWARD)
    printed = subprocess.run([shell, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert [part.rstrip("\n") for part in printed.stdout.split("\0")] == [f"[{value}]" for value in AWKWARD]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("template", "value", "printed"),
    [
        ('echo "cost: ${{v}}" ${{v}}', 5, "cost: $5 $5"),
        ('x=a; echo $x{{v}} "$x{{v}}"', "b", "ab ab"),
        ("echo {{v}}>&1", 2, "2"),
        ("echo $'\\t{{v}}\\''", "a'\\n", "\ta'\\n'"),
        ("echo $(( 1-{{v}} ))", -2, "3"),
        ("[[ {{v}} -gt 1 ]] && echo yes", 2, "yes"),
        ("[[ {{v}} == 'a b' ]] && echo yes", "a b", "yes"),
        ("cat <<EOF\nsay {{v}} '{{v}}'\nEOF", "$(echo x)", "say $(echo x) '$(echo x)'"),
        ("cat <<< {{v}}", {"a": [1, "b"]}, '{"a": [1, "b"]}'),
        ("cat <<'EOF'\n$HOME `x` \\ {{v}}\nEOF", "v", "$HOME `x` \\ v"),
        ("{{v}}", "echo whole", "whole"),
    ],
)
def test_bash_forms(template, value, printed):
    need(shutil.which("bash"), "bash is not installed")
    assert (
        subprocess.check_output(["bash", "-c", filled(template, value, join_command)], text=True)
        == printed + "\n"
    )


@pytest.mark.parametrize(
    "template",
    [
        "echo $(( {{v}} ))",
        "(( {{v}} ))",
        "echo $[{{v}}]",
        "[[ {{v}} -eq 1 ]]",
        "echo ${x:{{v}} }",
        "a[{{v}}]=1",
    ],
)
def test_where_bash_evaluates_a_word_only_a_number_is_put(template):
    with pytest.raises(BadReference, match="not a whole number"):
        filled(template, "a[$(touch made)]", join_command)


@pytest.mark.parametrize(
    ("template", "harmless", "printed"),
    [
        ("n={{v}}; echo $((n+1))", 2, "3"),
        ('n="{{v}}"; m=$n; (( m > 1 )) && echo yes', "2", "yes"),
        ("for n in {{v}}; do echo $((n*2)); done", 2, "4"),
        ("let n={{v}}+1; echo $n", 2, "3"),
        ("declare -i n={{v}}; echo $n", 2, "2"),
        ("n={{v}}; [[ $n -eq 2 ]] && echo yes", 2, "yes"),
        ("n={{v}}; s=abc; echo ${s:n}", 2, "c"),
        ("n={{v}}; a=(x y z); echo ${a[n]}", 2, "z"),
        ("read n <<< {{v}}; echo $((n+1))", 2, "3"),
        ("n=$(echo {{v}}); echo $((n+1))", 2, "3"),
        ("printf -v {{v}} x; echo $name", "name", "x"),
        ("echo x | sed -e 's/x/{{v}}/'", "a", "a"),
        ("eval echo {{v}}", "a b", "a b"),
        ("sh -c 'echo {{v}}'", "a b", "a b"),
        ('bash -ec "echo {{v}}"', "a", "a"),
        ("bash <<EOF\necho {{v}}\nEOF", "a", "a"),
        ("echo x | awk '{print \"{{v}}\"}'", "a", "a"),
    ],
)
def test_a_value_that_the_command_would_evaluate_again_is_refused(template, harmless, printed):
    need(shutil.which("bash"), "bash is not installed")
    for value in ("a[$(touch made)]", "a[b[0]+`touch made`]"):
        with pytest.raises(BadReference):
            filled(template, value, join_command)
    command = filled(template, harmless, join_command)
    assert subprocess.check_output(["bash", "-c", command], text=True) == printed + "\n"


def test_an_expression_does_not_pass_for_a_number_in_a_variable():
    with pytest.raises(BadReference, match="not a whole number"):
        filled("n={{v}}; echo $((n*2))", "1+1000", join_command)


@pytest.mark.parametrize(
    "template",
    [
        "sh -c 'printf %s \"$1\"' _ {{v}}",
        'i=$((1+1)); t={{v}}; printf %s "$t"',
        't={{v}}; n=${#t}; : $((n+${#t})); printf %s "$t"',
        "awk -v t={{v}} 'BEGIN {printf \"%s\", t}'",
    ],
)
def test_a_value_beside_an_evaluator_is_left_alone(template):
    need(shutil.which("bash"), "bash is not installed")
    value = "it's (odd); $HOME"
    assert subprocess.check_output(["bash", "-c", filled(template, value, join_command)], text=True) == value


@pytest.mark.parametrize(
    "template", ["eval('2 * {{v}}')", "os.system('ls ' + {{v}})", "subprocess.run('ls {{v}}', shell=True)"]
)
def test_python_that_runs_a_text_gets_no_value_with_syntax(template):
    assert "12" in filled(template, "12", join_code)
    with pytest.raises(BadReference, match="would be read as code"):
        filled(template, "1; touch made", join_code)


SYNTAX = [*"'\"`\\$#(){}\n ;", "$(", "${x:-", "$'", "$((", "))", "<<E\n", "<<'E'\n", "\nE\n", "case a in a)"]


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(st.lists(st.sampled_from([*SYNTAX, *[Inserted] * 6]), min_size=2, max_size=9))
def test_in_no_arrangement_of_syntax_does_a_value_run(tmp_path_factory, pieces):
    need(shutil.which("bash"), "bash is not installed")
    value = "".join(
        f"{end};echo $((6*7)) $(echo $((6*7)) >made)\n" for end in ("", "'", '"', "`", ")", "\nE\n")
    )
    folder = tmp_path_factory.mktemp("shell")
    with suppress(BadReference):
        command = join_command([": ", *(Inserted(value) if piece is Inserted else piece for piece in pieces)])
        subprocess.run(["bash", "-c", command], cwd=folder, capture_output=True, stdin=subprocess.DEVNULL)
    assert not (folder / "made").exists()


def test_a_simple_command_reads_as_it_was_written():
    assert filled("wc -l {{v}} | sort", "a b.txt", join_command) == "wc -l 'a b.txt' | sort"


@pytest.mark.parametrize(
    "template",
    ["x = {{v}}", "x = '{{v}}'", 'x = r"""{{v}}"""  # {{v}}', "x = f'{1}{{v}}'[1:]", "x = b'{{v}}'.decode()"],
)
@pytest.mark.parametrize("value", AWKWARD)
def test_a_value_stays_a_value_in_python(template, value):
    names = {}
    exec(filled(template, value, join_code), names)
    assert names["x"] == value


def test_python_values_keep_their_types():
    assert eval(filled("{{v}} ** 2", -3, join_code)) == 9
    assert eval(filled("{{v}}['a']", {"a": [None, True]}, join_code)) == [None, True]
    assert eval(filled("f'{ {{v}} :.1f}'", 2.25, join_code)) == "2.2"
    for template in ("import {{v}}", "os.{{v}}()", "{{v}} = 1", "a{{v}} + 1"):
        with pytest.raises(BadReference, match="only where a value can"):
            filled(template, "x", join_code)


@pytest.mark.parametrize(
    "template",
    [
        "SELECT {{v}}",
        "SELECT '{{v}}'",
        "SELECT E'{{v}}'",
        "SELECT $t${{v}}$t$",
        "SELECT /* it's {{v}} */ {{v}} -- {{v}}",
        'SELECT {{v}} AS "it\'s {{v}}"',
    ],
)
def test_a_value_stays_a_value_in_sql(template):
    assert [duckdb.sql(filled(template, value, join_sql)).fetchall() for value in AWKWARD] == [
        [(value,)] for value in AWKWARD
    ]


@pytest.mark.parametrize(
    ("template", "value", "result"),
    [
        ("SELECT 1-{{v}}", -2, 3),
        ("SELECT 'b' IN ({{v}})", ["a", "b"], True),
        ("SELECT 'b' NOT IN ({{v}})", [], True),
        ("SELECT 'b' IN {{v}}", ["a", "b"], True),
        ("SELECT {{v}} IS NULL", None, True),
        ("SELECT ({{v}}).a", {"a": True}, True),
        ("{{v}}", "SELECT 5", 5),
    ],
)
def test_sql_values_keep_their_types(template, value, result):
    assert duckdb.sql(filled(template, value, join_sql)).fetchall() == [(result,)]


def test_sql_with_an_open_quote_takes_no_value():
    with pytest.raises(BadReference, match="unclosed"):
        filled("SELECT 'a, {{v}}", "x", join_sql)
