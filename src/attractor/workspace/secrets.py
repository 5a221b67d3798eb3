"""Keeps keys out of commands, and out of any text that enters a run."""

import re
from collections.abc import Collection, Mapping

MARKER = "[REDACTED:"
MIN_SECRET_LENGTH = 8
"""A shorter value, such as `true`, would match ordinary text."""

_SECRET_NAME = re.compile(
    r"(^|_)(API_?KEY|KEYS?|SECRETS?|TOKENS?|PASS|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|PAT|AUTH|COOKIE|DSN)(_|$)"
    r"|(PASSWORD|TOKEN|SECRET|APIKEY)$",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"://[^/@\s:]*:([^/@\s]+)@")


class Secrets:
    def __init__(self, environment: Mapping[str, str], extra: Mapping[str, str] | None = None) -> None:
        """`extra` has secrets from elsewhere, such as keys in a config file, by a name to show for each."""
        self._environment = dict(environment)
        self._withheld: set[str] = set()
        values = dict(extra or {})
        given = {value for value in values.values() if len(value) >= MIN_SECRET_LENGTH}
        for name, value in environment.items():
            if password := _URL_PASSWORD.search(value):
                values[name] = password[1]
                # A proxy's login is how commands reach the network at all.
                self._withheld |= set() if name.lower().endswith("_proxy") else {name}
            elif _SECRET_NAME.search(name) or value.strip() in given:
                self._withheld.add(name)
                # The path of a key file is withheld, but is no secret.
                values |= {} if value.startswith(("/", "~/")) and "." in value else {name: value.strip()}
        known = [(value, f"{MARKER}{name}]") for name, value in values.items() if len(value) >= MIN_SECRET_LENGTH]
        self._known = sorted(known, key=lambda pair: -len(pair[0]))

    def environment(self, passed: Collection[str] = ()) -> dict[str, str]:
        """What a command sees: everything but the secrets, except those that are named."""
        withheld = self._withheld.difference(passed)
        return {name: value for name, value in self._environment.items() if name not in withheld}

    def redact(self, text: str) -> str:
        for value, marker in self._known:
            if value in text:
                text = text.replace(value, marker)
        return text

    def redact_stream(self, text: str) -> tuple[str, str]:
        """Redact a piece of a stream. Gives what is safe, and a tail that might be the start of a secret."""
        text = self.redact(text)
        cut = len(text) - (len(self._known[0][0]) - 1 if self._known else 0)
        return text[: max(0, cut)], text[max(0, cut) :]

    def holds_marker(self, text: str) -> bool:
        return any(marker in text for _, marker in self._known)
