"""What other processes leave for a run's owner, who alone may append to its journal."""

from msgspec import Struct


class Answer(Struct, tag=True):
    question: str
    text: str


class Steer(Struct, tag=True):
    text: str


class Cancel(Struct, tag=True):
    pass


Letter = Answer | Steer | Cancel
