"""How a name becomes a provider, a model and a price."""

import pytest

import attractor
from attractor import llm
from attractor.llm.errors import ConfigurationError
from tests.support.fake import KEY, Fault, call


@pytest.fixture
def every_provider(fake, monkeypatch):
    for name, value in fake.every_env.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def configure(tmp_path, monkeypatch):
    def write(text):
        (tmp_path / "config.toml").write_text(text)
        monkeypatch.setenv("ATTRACTOR_CONFIG", str(tmp_path / "config.toml"))

    return write


@pytest.mark.parametrize(
    ("model", "provider", "expected"),
    [
        ("Sonnet", None, ("anthropic", "claude-sonnet-5-6")),
        ("anthropic/claude-sonnet-4.6", None, ("anthropic", "claude-sonnet-4-6")),
        ("google:gemini-3.8-flash", None, ("gemini", "gemini-3.8-flash")),
        ("gpt-9-unheard-of", None, ("openai", "gpt-9-unheard-of")),
        ("mystery", None, ("anthropic", "mystery")),
        ("ollama/qwen3:0.6b", None, ("ollama", "qwen3:0.6b")),
        ("", "ollama", ("ollama", "qwen3")),
        ("anthropic/claude-sonnet-4.6", "openrouter", ("openrouter", "anthropic/claude-sonnet-4.6")),
    ],
)
def test_a_name_finds_its_provider(every_provider, configure, monkeypatch, model, provider, expected):
    configure('[providers.ollama]\nmodel = "qwen3"')
    monkeypatch.setenv("OPENROUTER_API_KEY", KEY)
    adapter, found = llm.Client.from_env().resolve(model, provider)
    assert (adapter.name, found) == expected


def test_one_vendors_model_is_never_sent_to_another(fake):
    with pytest.raises(ConfigurationError, match="OPENAI_API_KEY"):
        llm.Client.from_env().resolve("gpt-6.2-sol", None)


def test_the_catalog_knows_current_and_retired_models():
    assert llm.get_model_info("opus").output_cost_per_million > 0
    assert llm.get_model_info("claude-sonnet-4-5-20250929").retirement.successor == "claude-sonnet-5-6"
    assert llm.get_model_info("mystery") is None
    assert llm.get_latest_model("google").provider == "gemini"
    assert all(info.input_cost_per_million for info in llm.list_models())


def test_one_pipeline_uses_three_providers_through_its_stylesheet(project, fake, every_provider):
    fake.respond = lambda seen: "Done." if seen.turn else call("shell", command=f"echo {seen.protocol} >> log")
    pipeline = project.pipeline("""
        model_stylesheet="* { llm_model: sonnet } .code { llm_model: gpt-6.2-sol } #c { llm_model: flash }"
        a [prompt=A]; b [prompt=B, class=code]; c [prompt=C, class=code]; start -> a -> b -> c -> done
    """)
    done = project.cli("run", pipeline, "--json")
    assert done.code == 0, done
    assert project.read("log").split() == ["anthropic", "openai", "gemini"]
    assert list(done.json["models"]) == ["claude-sonnet-5-6", "gpt-6.2-sol", "gemini-3.8-flash"]
    assert done.json["warnings"] == []


def test_a_stage_falls_back_and_is_priced_by_the_model_that_answered(project, fake, every_provider):
    fake.respond = lambda seen: Fault(529) if seen.protocol == "anthropic" else "Done."
    report = project.run('a [prompt=A, llm_model=opus, fallback_models="luna"]; start -> a -> done')
    luna = llm.get_model_info("luna")
    assert report.status == "completed"
    assert report.cost_usd == pytest.approx(
        (100 * luna.input_cost_per_million + 20 * luna.output_cost_per_million) / 1e6
    )


def test_a_value_can_name_the_fallback(project, fake, every_provider):
    fake.respond = lambda seen: Fault(529) if seen.protocol == "anthropic" else "Done."
    body = 'a [prompt=A, llm_model=opus, fallback_models="${spare}"]; start -> a -> done'
    assert project.run(body, variables={"spare": "luna"}).status == "completed"


def test_a_named_endpoint_is_free_when_local_unless_the_config_prices_it(project, fake, configure):
    endpoint = f'[providers.ollama]\nbase_url = "{fake.url}/v1"\nmodel = "qwen3"\napi_key = "key-in-the-config"\n'
    body = "a [prompt=A]; start -> a -> done"
    configure(endpoint)
    fake.queue(call("shell", command="cat $ATTRACTOR_CONFIG"))
    assert project.run(body, provider="ollama").cost_usd == 0
    assert (fake.requests[0].protocol, fake.requests[0].model) == ("compat", "qwen3")
    assert "REDACTED" in fake.requests[1].results[0] and "key-in-the-config" not in fake.requests[1].results[0]
    assert project.run(body, provider="ollama", model="claude-opus-5-6").cost_usd > 0
    configure(endpoint + "[models.qwen3]\ninput = 1000\noutput = 1000")
    assert project.run(body, provider="ollama").cost_usd == pytest.approx(0.12)


def test_a_project_cannot_set_an_endpoint(project, fake):
    project.write("attractor.toml", '[providers.anthropic]\nbase_url = "http://127.0.0.1:1"')
    with pytest.raises(attractor.AttractorError, match="providers"):
        project.run("start -> done")


def test_validate_warns_of_a_retired_model_and_map_model_replaces_it(project, fake):
    body = "a [prompt=A, llm_model=claude-sonnet-4-5]; start -> a -> done"
    (found,) = attractor.validate(project.pipeline(body))
    assert (found.rule, found.severity) == ("retired_model", "warning") and "--map-model" in found.fix
    project.run(body, map_model={"claude-sonnet-4-5": "haiku"})
    assert fake.requests[0].model == "claude-haiku-5-5"


def test_models_lists_what_is_known_and_what_is_configured(project, fake):
    listed = project.cli("models")
    assert "anthropic: configured" in listed.out and "set OPENAI_API_KEY" in listed.out and "gpt-6.2-sol" in listed.out
    assert KEY not in listed.out


@pytest.mark.parametrize(
    ("url", "model", "free", "known"),
    [
        ("http://[::1]/v1", "gpt-oss-120b", True, True),
        ("http://[2001:4860::1]/v1", "qwen3", False, False),
        ("https://llm.example.com/v1", "gpt-oss-120b", False, False),
        ("https://llm.example.com/v1", "openai/gpt-6.2-sol", False, True),
        ("http://litellm:4000", "sonnet", False, True),
        ("http://litellm:4000", "bedrock/us.anthropic.claude-sonnet-5-6", False, True),
    ],
)
def test_only_a_local_servers_own_model_is_free(url, model, free, known):
    adapter = llm.OpenAICompatibleAdapter("", url)
    price = llm.Client({"mine": adapter}).price(adapter, model)
    assert (price.rates(0).output == 0, price.known) == (free, known)


async def test_a_server_of_any_name_gets_its_vendors_quirks(fake, configure):
    table = f'[providers.box]\nbase_url = "{fake.url}/v1"\nvendor = "litellm"\n'
    configure(table + 'headers = { Authorization = "Bearer key-in-a-header" }')
    async with llm.Client.from_env() as client:
        await llm.generate(client, "box/qwen3", "Hi", max_tokens=9)
    assert fake.requests[0].body["max_completion_tokens"] == 9
    assert client.keys["box Authorization"] == "key-in-a-header"
    configure(table + 'protocol = "openai"')
    with pytest.raises(ConfigurationError, match="compat"):
        llm.Client.from_env()


async def test_a_gateway_is_named_by_the_vendors_own_variables(fake, monkeypatch):
    monkeypatch.setenv("GOOGLE_API_KEY", KEY)
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", fake.url)
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Team: tools\nX-Route: a:b\n")
    async with llm.Client.from_env() as client:
        assert client.providers["gemini"].base_url == fake.url
        await llm.generate(client, "flash", "Hello")
        await llm.generate(client, "sonnet", "Hello")
    gemini, anthropic = (seen.headers for seen in fake.requests)
    assert (anthropic["x-team"], anthropic["x-route"]) == ("tools", "a:b") and "x-team" not in gemini


def test_a_pause_for_a_retired_model_names_its_successor(project, fake):
    fake.queue(Fault(404))
    report = project.run('work [prompt="Work"]; start -> work -> done', model="claude-sonnet-4-5")
    assert "retired" in report.error and report.next_command.endswith("--model claude-sonnet-5-6")
