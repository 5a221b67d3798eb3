"""Refuses a value where a command would make it the code of a program that is not the shell."""

import re
from collections.abc import Mapping

from attractor.engine.run import StageFailure

_WORD = r"""(?:"(?:[^"\\]|\\.)*+"|'[^']*+'|\\.|[^\s"'\\;&|<>()])++"""
_LANGUAGE = r"python[\d.]*|node|bun|ruby|perl|php|lua|Rscript|osascript"
_OPTIONS = rf"(?:[ \t]+(?:-[WX][ \t]+{_WORD}|(?=-){_WORD})){{0,8}}?"
_PLACES = (
    rf"(python[\d.]*){_OPTIONS}[ \t]+-[A-Za-z]*c[ \t]*({_WORD})",
    rf"(?!python)({_LANGUAGE}){_OPTIONS}[ \t]+(?:-\w*[eE]|(?<=node )-p|(?<=php )-r|--eval|--print)[ \t=]+({_WORD})",
    rf"""({_LANGUAGE}){_OPTIONS}[ \t]*<<-?[ \t]*["']?(?P<end>\w++)[^\n]*+(.*?)(?:\n\t*(?P=end)$|\Z)""",
    rf"([gm]?awk)(?:[ \t]+(?:-[vF][ \t]+{_WORD}|-[vF]{_WORD}))*+[ \t]+({_WORD})",
)
_COMMAND = rf"(?:^|[;&|(`{{]|\b(?:then|do|else|if)\b)[ \t]*+(ssh|let)((?:[ \t]+{_WORD})+)"
_PLAIN = re.compile(r"[\w.,:/@+-]*")


def check(command: str, untrusted: Mapping[str, str]) -> None:
    """`untrusted` has the variables of the command that hold what a stage wrote. A plain word or number may pass."""
    if not (risky := [name for name, value in untrusted.items() if not _PLAIN.fullmatch(value)]):
        return
    for place in (*(rf"(?<![\w.-]){each}" for each in _PLACES), _COMMAND):
        for program, *_, code in re.findall(place, command, re.DOTALL | re.MULTILINE):
            if name := next((name for name in risky if re.search(rf"{name}\b", code)), None):
                raise StageFailure(
                    f"`{program}` would read {untrusted[name][:40]!r}, which came from a stage, as code; "
                    "pass it as an argument, on stdin or by tool_env"
                )
