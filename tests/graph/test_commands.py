"""A value reaches a command whole, and is never run, however the reference is quoted."""

import pytest

VALUE = "a  $(touch x) `touch x` \"; touch x; \" '; touch x; ' * \\n $HOME ${goal}\nEOF\ntouch x\na[$(touch x)]"

PRINTS_THE_VALUE = [
    "printf %s $v",
    'printf %s "$v"',
    "printf %s '$v'",
    "printf %s $'$v'",
    'printf %s "$(printf %s $v)"',
    "printf %s \"$(printf %s '$v')\"",
    'printf %s "`printf %s $v`"',
    "printf %s ${UNSET:-$v}",
    "cat <<< $v",
    "cat <<EOF\n$v\nEOF",
    "cat <<'EOF'\n$v\nEOF",
    'cat <<-"EOF"\n\t$v\n\tEOF',
    ": <<EOF\nit's\nEOF\nprintf %s $v",
    "# it's a comment\nprintf %s $v",
    "case a in a) printf %s $v;; esac",
    "case $v in $v) printf %s $v;; esac",
    'printf %s "$(case a in b) ;; a) printf %s $v;; esac)"',
    ': "$(case a in (a) :;; esac)"; printf %s $v',
    ": $(( ((1 + 2) * 3) << $(printf %s $v | wc -l) )); printf %s $v",
    "sh -c 'printf %s $v'",
    "sh -c 'printf %s \"$v\"'",
    "sh -c \"printf %s '$v'\"",
    'sh -c "printf %s \\"$v\\""',
    "sh -c 'printf %s \"$(printf %s $v)\"'",
    "sh -c 'printf %s '$v",
    "sh -c 'printf %s '\\''$v'\\'",
    "sh -c 'printf %s \"$1\"' sh $v",
    "bash --norc -euo pipefail -c 'printf %s $v'",
    "bash <<'EOF'\nprintf %s $v\nEOF",
    "bash -e <<EOF\nprintf %s '$v'\nEOF",
    "bash <<< 'printf %s $v'",
    "eval printf %s $v",
    "printf %.0s%s eval $v",
    ': "$(echo case a in b)"; printf %s $v',
]


def quoted(text):
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def run(project, command, value=VALUE):
    """Run a command in which `$v` is the output of an earlier one."""
    project.write("value", value)
    command = quoted(command.replace("$v", "${read.output}"))
    report = project.run(f"""read [shape=parallelogram, tool_command="cat value"]
        use [shape=parallelogram, tool_command={command}]
        start -> read -> use -> done""")
    assert not (project.workdir / "x").exists()
    return report


@pytest.mark.parametrize("command", PRINTS_THE_VALUE)
def test_a_value_arrives_whole_and_inert(project, command):
    report = run(project, command)
    assert (report.status, report.context["use.output"]) == ("completed", VALUE)


def test_the_rest_of_a_quoted_here_document_stays_literal(project):
    report = run(project, "cat <<'EOF'\n$HOME `a` \\ $v\nEOF", "b")
    assert report.context["use.output"] == "$HOME `a` \\ b"


@pytest.mark.parametrize("command", ["echo $(( ($v) ))", "[[ $v -eq 1 ]]", "a=(1); echo ${a[$v]}", "bash -c '(($v))'"])
def test_arithmetic_takes_only_whole_numbers(project, command):
    assert "not a whole number" in run(project, command, "a[$(touch x)]").error
    assert run(project, command, "1").status == "completed"


def test_a_shell_that_is_not_given_the_value_fails(project):
    assert run(project, "env -i /bin/sh -c 'echo $v'").status == "failed"


def test_one_reference_is_not_a_script_when_a_stage_supplied_it(project):
    assert "not run as a script" in run(project, "$v", "touch x").error


def test_one_reference_is_a_script_when_the_user_or_the_graph_supplied_it(project):
    body = """goal="echo a | tr a b > graph"
        node [shape=parallelogram]
        a [tool_command="$goal"]; b [tool_command="${check}"]; c [tool_command="$empty"]
        start -> a -> b -> c -> done"""
    done = project.cli("run", project.pipeline(body), "--var", "check=cat graph > user", "--var", "empty=", "--json")
    assert project.read("user") == "b\n"
    assert done.code == 1
    assert "is empty" in done.json["error"]
