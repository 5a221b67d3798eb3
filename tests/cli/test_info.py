"""`info` says what a run would use."""

import subprocess
import sys

BODY = """
    vars="task, tier=opus"; max_budget_usd=7
    a [prompt=A, llm_model="$tier"]; b [prompt=B]; t [shape=parallelogram, tool_command="make"]
    start -> a -> b -> t -> done
"""


def test_it_gives_models_inputs_and_limits_without_a_key(project):
    project.write("attractor.toml", 'model = "flash"\nmax_steps = 12\n')
    info = project.cli("info", project.pipeline(BODY), "--json").json
    models = {node["id"]: (node["model"], node["provider"]) for node in info["nodes"]}
    assert [models[name] for name in "abt"] == [
        ("claude-opus-5-6", "anthropic"),
        ("gemini-3.8-flash", "gemini"),
        (None, None),
    ]
    assert info["inputs"] == [
        {"name": "task", "required": True, "default": None},
        {"name": "tier", "required": False, "default": "opus"},
    ]
    assert (info["limits"]["max_budget_usd"], info["limits"]["max_steps"]) == (7, 12)


def test_a_stage_with_no_model_shows_the_default_of_the_configured_provider(project, fake):
    done = project.cli("info", project.pipeline(BODY))
    for shown in ("claude-sonnet-5-6", "$7.00, 1,000 steps", "task  required", "default: opus"):
        assert shown in done.out
    assert fake.requests == []


def test_validate_does_not_load_the_model_client(project):
    command = [sys.executable, "-v", "-m", "attractor", "validate", project.pipeline(BODY)]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "'attractor.graph.lint'" in imports
    assert "'attractor.llm.client'" not in imports
