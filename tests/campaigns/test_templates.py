import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cerulean_async.campaigns.plan.templates import fill, placeholders, shell_template

AWKWARD = "a  b 'c' \"d\" $(echo x) `echo y` $HOME * ; & \\n \\ {{v}} é\nEND\n!z"

# Each prints <, the value, and >.
COMMANDS = [
    "printf '<%s>' {{v}}",
    'printf %s "<{{v}}>"',
    "printf %s '<{{v}}>'",
    "printf %s $'<{{v}}\\x3e'",
    "printf %s \\<{{ v }}\\>",
    "printf %s \"$(printf '<%s>' {{v}})\"",
    "printf %s \"$(printf %s '<{{v}}>')\"",
    "printf %s \"`printf '<%s>' {{v}}`\"",
    "# it's a comment on {{v}}\nprintf '<%s>' {{v}}",
    "x=\"it's\"; y='\"'; z=\\'; printf '<%s>' {{v}}",
    "x=a#b; : ${#x} $#; printf '<%s>' {{v}}",
    "printf '<%s>' \"${unset:-{{v}}}\"",
    ": $((1 << 2)); (printf '<%s>' {{v}})",
    "head -c -1 <<END\n<{{v}}>\nEND",
    "cat >/dev/null <<'END'\nit's\nEND\nprintf '<%s>' {{v}}",
    "cat >/dev/null <<-END\n\t\"\n\tEND\nprintf '<%s>' {{v}}",
    "cat <<<x >/dev/null\nprintf '<%s>' {{v}}",
    "case a in a) printf '<%s>' {{v}};; esac",
    "printf %s \"$(case a in b) ;; a) printf '<%s>' {{v}};; esac)\"",
    'printf %s "$(: just in case a in b)<{{v}}>"',
    ": ${unset:- #}; printf '<%s>' {{v}}",
    "[[ {{v}} != x || $(wc -c <<<{{v}}) -gt 0 ]] && printf '<%s>' {{v}}",
    ": [[ ]] -eq {{v}} a[{{v}}]; printf '<%s>' {{v}}",
]


def run(command, **params):
    code = shell_template(command).render(params)
    return subprocess.run(["bash", "-c", code], capture_output=True, check=True).stdout.decode()


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("value", [AWKWARD, ""])
def test_a_parameter_arrives_as_data_whatever_surrounds_it(command, value):
    assert run(command, v=value) == f"<{value}>"


@settings(max_examples=60)
@given(st.sampled_from(COMMANDS), st.text(st.characters(codec="utf-8", exclude_characters="\0")))
def test_any_text_arrives_unchanged(command, value):
    assert run(command, v=value) == f"<{value}>"


@pytest.mark.parametrize(
    ("command", "printed"),
    [
        ('printf %s "${{v}}"', "$a b"),
        ("printf %s ${{v}}", "$a b"),
        ("printf %s \\${{v}}", "$a b"),
        ('printf %s "C:\\{{v}}"', "C:\\a b"),
        ("printf %s '\\{{v}}'", "\\a b"),
        ("printf %s '{{\"{{\"}}.Id}}'", "{{.Id}}"),
    ],
)
def test_neighbouring_signs_do_not_act_on_a_parameter(command, printed):
    assert run(command, v="a b") == printed


@pytest.mark.parametrize(
    "command",
    [
        "echo $(( {{v}} + 1 ))",
        "(( x = {{v}} + 1 )); echo $x",
        "a=(0 0 3); echo ${a[{{v}}]}",
        "a=(0 0 3); echo ${a[@]:{{v}}}",
        "a[{{v}}]=3; echo ${a[2]}",
        "[[ {{v}} -gt 1 ]] && echo 3",
        'if [[ -d . && 2 -eq "{{v}}" ]]; then echo 3; fi',
        "[[ ('{{v}}' -le {{v}}) ]] && echo 3",
    ],
)
def test_arithmetic_takes_only_whole_numbers(command):
    assert run(command, v=2) == "3\n"
    with pytest.raises(ValueError, match="no whole number"):
        run(command, v="a[$(echo 1)]")


def test_arithmetic_does_not_read_a_padded_number_as_octal():
    with pytest.raises(ValueError, match="write 10#"):
        run("echo $(( {{v}} + 1 ))", v="010")
    assert run("echo $(( 10#{{v}} + 1 )) $(( {{w}} + 1 ))", v="010", w="007") == "11 8\n"
    assert run("[[ 10#{{v}} -eq 10 ]] && echo yes", v="010") == "yes\n"


@pytest.mark.parametrize("word", ['${f%"{{v}}"}', "${f%'{{v}}'}", '${f/${unset}"{{v}}"}'])
def test_quotes_within_an_expansion_keep_a_parameter_from_being_a_pattern(word):
    assert run(f"""f='ab*'; printf %s "{word} {{{{v}}}}" """, v="*") == "ab *"


def test_a_quoted_here_document_cannot_be_filled():
    with pytest.raises(ValueError, match="unquote the delimiter"):
        shell_template("cat <<'END'\n{{v}}\nEND")


def test_values_that_are_not_text_are_written_as_json():
    assert fill("{{a}} {{b}} {{c}} {{d}}", {"a": True, "b": None, "c": [1, "x"], "d": 0.5}) == 'true null [1,"x"] 0.5'


def test_names_may_hold_spaces_and_hyphens():
    assert placeholders("{{other-var}}/{{ learning rate }}") == ["other-var", "learning rate"]
