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
_ABOUT_A_SECRET = re.compile(
    r"^GIT_CONFIG_KEY_\d+$|(^|_)(MAX|MIN|NUM)_.*TOKENS$|(^|_)(PUBLIC|SORT|CACHE|PARTITION)_KEY$"
    r"|_(MODE|TYPE|METHOD|PROVIDER|BACKEND|ENABLED|DISABLED|LIMIT|TTL|TIMEOUT|LENGTH|NAME|REGION)$",
    re.IGNORECASE,
)
"""Names that sound like a secret's, but hold a setting."""
_PATH_NAME = re.compile(r"_(FILE|PATH|DIR|SOCK)$", re.IGNORECASE)
_PLACEHOLDERS = {"password", "postgres", "changeme", "disabled", "undefined"}
"""Ordinary words. Redacting them would garble source code and hide nothing."""
_OURS = ("ATTRACTOR_DATABASE_URL", "TEMPORAL_ADDRESS")
"""A command that had these could rewrite runs, or start them."""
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
            elif name in _OURS:
                self._withheld.add(name)
                values[name] = value.partition("password=")[2].replace("&", " ").partition(" ")[0]
            elif (_SECRET_NAME.search(name) and not _ABOUT_A_SECRET.search(name)) or value.strip() in given:
                self._withheld.add(name)
                # The path of a key file is withheld, but is no secret.
                if not (value.startswith(("/", "~/")) and ("." in value or _PATH_NAME.search(name))):
                    values[name] = value.strip()
        if any(name.startswith("GIT_CONFIG_VALUE_") for name in self._withheld):
            self._withheld.add("GIT_CONFIG_COUNT")  # Git refuses to start if a counted value is absent.
        self._markers = {
            value: f"{MARKER}{name}]"
            for name, value in values.items()
            if len(value) >= MIN_SECRET_LENGTH and value.lower() not in _PLACEHOLDERS
        }
        # A search shows single lines, so each long line of a key is a secret too.
        for value, marker in list(self._markers.items()):
            lines = [line for line in value.splitlines() if len(line) >= 4 * MIN_SECRET_LENGTH and "-----" not in line]
            self._markers = dict.fromkeys(lines, marker) | self._markers

    def _occurrences(self, text: str) -> re.Pattern[str] | None:
        """A pattern for the secrets in the text. Most text has none, and `in` finds that out fastest."""
        present = sorted((value for value in self._markers if value in text), key=len, reverse=True)
        return re.compile("|".join(map(re.escape, present))) if present else None

    def environment(self, passed: Collection[str] = ()) -> dict[str, str]:
        """What a command sees: everything but the secrets, except those that are named."""
        withheld = self._withheld.difference(passed)
        return {name: value for name, value in self._environment.items() if name not in withheld}

    def redact(self, text: str) -> str:
        pattern = self._occurrences(text)
        return pattern.sub(lambda found: self._markers[found[0]], text) if pattern else text

    def redact_stream(self, text: str) -> tuple[str, str]:
        """Redact a piece of a stream. Gives what is safe, and a tail that might be the start of a secret."""
        cut = certain = min((_unfinished(value, text) for value in self._markers), default=len(text))
        if pattern := self._occurrences(text):
            cut = max([cut, *(found.end() for found in pattern.finditer(text) if found.start() < certain)])
        return self.redact(text[:cut]), text[cut:]

    def holds_marker(self, text: str) -> bool:
        return any(marker in text for marker in self._markers.values())


def _unfinished(secret: str, text: str) -> int:
    """Where the text's ending begins to spell the secret without completing it; else the text's length."""
    start = text.find(secret[0], max(0, len(text) - len(secret) + 1))
    while start >= 0 and not secret.startswith(text[start:]):
        start = text.find(secret[0], start + 1)
    return start if start >= 0 else len(text)
