"""Agent command lines as backends: one driver, and a module that speaks each program's flags and stream."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from attractor.engine.programs.base import Program

PACKAGES = {"claude": "@anthropic-ai/claude-code", "codex": "@openai/codex", "gemini": "@google/gemini-cli"}
"""Each program's name, as a backend and on PATH, and the npm package that has it."""


def program_named(name: str) -> "type[Program]":
    return getattr(import_module(f"{__name__}.{name}"), name.title())


def how_to_install(name: str) -> str:
    return f"install it with `npm install -g {PACKAGES[name]}`, and run `{name}` once to log in"
