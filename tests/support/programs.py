"""The real agent programs, as `.ci/components` installs them, pointed at the fake provider."""

import json
import os
from pathlib import Path

from tests.support.needs import ROOT, missing

INSTALLED = ROOT / ".tools/programs/node_modules/.bin"


def set_up(fake, monkeypatch):
    if not all((INSTALLED / name).exists() for name in ("claude", "codex", "gemini")):
        missing("the agent programs (run .ci/components)")
    variables = fake.every_env | {
        "PATH": f"{INSTALLED}:{os.environ['PATH']}",
        "GOOGLE_GEMINI_BASE_URL": fake.url,
        "GEMINI_CLI_NO_RELAUNCH": "true",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_MAX_RETRIES": "0",
        "DISABLE_AUTOUPDATER": "1",
        # Whatever else they would call goes to the fake too, which turns it down.
        "HTTPS_PROXY": fake.url,
        "NO_PROXY": "127.0.0.1",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    (codex := Path.home() / ".codex").mkdir()
    (codex / "config.toml").write_text(f"""
        model_provider = "fake"
        check_for_update_on_startup = false
        analytics.enabled = false
        features.plugins = false
        [model_providers.fake]
        name = "fake"
        base_url = "{fake.url}/v1"
        env_key = "OPENAI_API_KEY"
        wire_api = "responses"
        request_max_retries = 0
        stream_max_retries = 0
    """)
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "model": {"name": "gemini-3.8-flash"},
    }
    (gemini := Path.home() / ".gemini").mkdir()
    (gemini / "settings.json").write_text(json.dumps(settings))
