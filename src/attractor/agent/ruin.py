"""Knows the commands that wreck a machine. It catches a blunder; only a sandbox stops a determined attempt."""

import os
import posixpath
import re

from attractor.agent.commands import ASSIGNMENT, Command, split

_MAX_NESTING = 5
_MAX_FOLDER_LENGTH = 256
_KEYWORDS = {"{", "}", "!", "if", "then", "elif", "else", "while", "until", "do", "function"}
_WRAPPERS = {
    "sudo": ("-u", "-g", "-h", "-p", "-C", "-D", "--user", "--group"),
    "doas": ("-u",),
    "env": ("-u", "-C"),
    "nice": ("-n",),
    "ionice": ("-c", "-n"),
    "timeout": ("-s", "-k"),
    "xargs": ("-n", "-I", "-P"),
    **dict.fromkeys(("command", "builtin", "exec", "nohup", "setsid", "stdbuf", "time", "busybox"), ()),
}
"""Programs that run another, each with its options that take a value."""
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "su"}
_STOPPERS = {"shutdown", "reboot", "halt", "poweroff"}
_DISK_WRITERS = {"mkfs", "mke2fs", "mkswap", "wipefs", "blkdiscard", "shred", "tee"}
_DISK = re.compile(r"/dev/(sd|hd|vd|xvd|nvme|mmcblk|r?disk|mapper/|dm-|md|root$|k?mem$)")
_VITAL = re.compile(
    r"/(bin|boot|dev|etc|lib(32|64)?|opt|proc|root|sbin|srv|sys|var(/lib)?|usr(/(s?bin|lib(64)?|local|share))?"
    r"|(home|Users)(/[^/]+)?|Applications|Library|System|private)?"
)
_HOME = re.compile(r"(~[\w-]*|\$HOME|\$\{HOME(:?[?-][^}]*)?\})(?=/|$)")
_FIND_ALL = {"-delete", "-depth", "-xdev", "-mindepth", "-type", "-print"}


def ruinous(command: str) -> str | None:
    """Why the command must not be run, if it is one of the known ways to ruin a machine."""
    harm = _script_harm(command, 0)
    return harm and f"it would {harm}."


def _script_harm(text: str, nesting: int) -> str | None:
    if nesting > _MAX_NESTING:
        return None
    commands = [(command, _unwrapped(command)) for command in split(text).commands]
    commands = [(command, words) for command, words in commands if words or command.redirects]
    functions: set[str] = set()
    folders: dict[int, str] = {}
    for index, (command, words) in enumerate(commands):
        if any(">" in operator and _DISK.match(target) for operator, target in command.redirects):
            return "overwrite a disk"
        if not words or words[0] in functions:
            continue
        folder = folders.get(command.scope, "")
        if command.ending == "()" or command.words[0] == "function":
            functions.add(words[0])
            body = commands[index + 1 : index + 3]
            if [called[:1] for _, called in body] == [words, words] and body[0][0].ending in ("|", "&"):
                return "start processes without end"
        elif words[0] == "cd":
            reached = (_paths(command, words, folder) or [os.path.expanduser("~")])[0]
            folders[command.scope] = reached if len(reached) < _MAX_FOLDER_LENGTH and "-" not in words else ""
        elif harm := _harm(words, _paths(command, words, folder)):
            return harm
        for inner in _inner_scripts(command, words):
            if harm := _script_harm(inner, nesting + 1):
                return harm
    return None


def _unwrapped(command: Command) -> list[str]:
    """The program that is really run, and its arguments."""
    wrapper, is_value = "", False
    for index, word in enumerate(command.words):
        name = posixpath.basename(word)
        if is_value:
            is_value = False
        elif wrapper == "command" and word in ("-v", "-V"):
            break
        elif wrapper and re.match(r"[-\d]", word):
            is_value = word in _WRAPPERS[wrapper]
        elif word in _KEYWORDS or ASSIGNMENT.match(word):
            continue
        elif name in _WRAPPERS:
            wrapper = name
        else:
            is_the_systems = "/" not in word or word.startswith("/")
            return [name if is_the_systems else word, *command.words[index + 1 :]]
    return []


def _inner_scripts(command: Command, words: list[str]) -> list[str]:
    if words[0] == "eval":
        return [" ".join(words[1:])]
    if words[0] not in _SHELLS:
        return []
    for index, word in enumerate(words):
        if word.startswith("-") and not word.startswith("--") and "c" in word:
            return [script for script in words[index + 1 :] if not script.startswith("-")][:1]
    if any(not word.startswith("-") for word in words[1:]):
        return []
    return command.documents + [text for operator, text in command.redirects if operator == "<<<"]


def _paths(command: Command, words: list[str], folder: str) -> list[str]:
    """The operands as paths. All that a folder holds counts as the folder."""
    paths: list[str] = []
    for word, typed in zip(words[1:], command.typed[len(command.words) - len(words) + 1 :], strict=True):
        if not word or word.startswith("-"):
            continue
        if (home := _HOME.match(word)) and typed[0] not in "'\\" and typed != '"~':
            word = os.path.expanduser("~") + word[home.end() :]
        path = posixpath.normpath(word if word.startswith("$") else posixpath.join(folder, word))
        paths.append(re.sub(r"^//", "/", path.removesuffix("/*") or "/"))
    return paths


def _harm(words: list[str], paths: list[str]) -> str | None:
    program, *arguments = words
    if "--help" in arguments:
        return None
    options = {word for word in arguments if word.startswith("-")}
    letters = {letter for option in options if not option.startswith("--") for letter in option}
    recursive = "R" in letters or "--recursive" in options
    vital = next((path for path in paths if _VITAL.fullmatch(path) or path == os.path.expanduser("~")), None)
    if vital and program == "rm" and (recursive or "r" in letters):
        return f"delete everything in {vital}"
    if vital and program == "find" and "-delete" in options and options <= _FIND_ALL:
        return f"delete everything in {vital}"
    if vital and program in ("chmod", "chown", "chgrp") and recursive:
        return f"change who may use everything in {vital}"
    if program == "dd" and any(word.startswith("of=") and _DISK.match(word, 3) for word in arguments):
        return "overwrite a disk"
    if program.partition(".")[0] in _DISK_WRITERS and any(map(_DISK.match, paths)):
        return "overwrite a disk"
    if program == "cp" and paths and _DISK.match(paths[-1]):
        return "overwrite a disk"
    if (
        (program in _STOPPERS and "-c" not in options)
        or (program == "systemctl" and _STOPPERS.intersection(arguments))
        or (program in ("init", "telinit") and arguments in (["0"], ["6"]))
    ):
        return "stop the machine"
    if program == "kill" and arguments[1:][-1:] == ["-1"]:
        return "end every process"
    return None
