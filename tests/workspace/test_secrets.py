from hypothesis import given, strategies as st

from attractor.workspace.capture import Capture
from attractor.workspace.secrets import Secrets


def test_secrets_are_withheld_and_redacted():
    names = ["OPENAI_API_KEY", "GH_TOKEN", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "npm_config__authToken"]
    environment = {name: f"dummy-value-of-{number}" for number, name in enumerate(names)}
    secrets = Secrets(environment | {"DATABASE_URL": "postgres://me:dummy-password@db/x"})
    assert secrets.environment() == {}
    assert secrets.environment(["GH_TOKEN"]).keys() == {"GH_TOKEN"}
    assert "dummy" not in secrets.redact(" ".join([*environment.values(), "dummy-password"]))


def test_settings_raise_no_alarm():
    settings = {
        "TOKENIZERS_PARALLELISM": "false",
        "GIT_CONFIG_KEY_0": "safe.directory",
        "MAX_THINKING_TOKENS": "10000000",
        "AUTH_PROVIDER": "keycloak",
        "KEYBOARD_LAYOUT": "us-international",
        "BUILD_COMMIT": "0123456789abcdef" * 4,
    }
    secrets = Secrets(settings | {"POSTGRES_PASSWORD": "postgres", "TOKEN_FILE": "/run/dummy/token"})
    assert secrets.environment() == settings
    text = " ".join([*settings.values(), "postgres", "/run/dummy/token"])
    assert secrets.redact(text) == text


@given(st.lists(st.sampled_from(["sécret-one", "sécret-one-longer", "sécret", "-", "x"])), st.integers(1, 30))
def test_redaction_does_not_depend_on_how_output_is_split(pieces, size):
    secrets = Secrets({"A_KEY": "sécret-one", "B_KEY": "sécret-one-longer"})
    data = "".join(pieces).encode()
    capture = Capture(secrets, None)
    for start in range(0, len(data), size):
        capture.feed(data[start : start + size])
    assert (text := capture.finish()) == secrets.redact(data.decode())
    assert "one" not in text and "longer" not in text
