"""What the system prompt holds, and in what order."""

from datetime import date

import pytest

from tests.support.agents import ONE_STAGE, agent
from tests.support.fake import KEY


async def prompt_in(folder, fake, **config):
    async with agent(folder, **config) as session:
        await session.submit("Work")
    return fake.requests[-1].system


def test_the_layers_come_in_order(project, fake):
    project.write("AGENTS.md", "Use tabs.")
    project.commit()
    project.git("config", "color.ui", "always")
    project.run('goal="A parser"; work [prompt="Work", system_prompt="Be brief about $goal"]; start -> work -> done')
    system = fake.requests[0].system
    layers = ["software engineer", "edit_file", str(project.workdir), str(date.today()), fake.requests[0].model]
    layers += ["Git branch: main", "- Start", "Use tabs.", "[GOAL]\nA parser", "[INSTRUCTION]\nBe brief about A parser"]
    places = [system.index(layer) for layer in layers]
    assert places == sorted(places)


def test_stages_share_a_system_prompt_though_files_change(project, fake):
    project.commit()
    write = 'write [shape=parallelogram, tool_command="touch new.txt"]'
    project.run(f'a [prompt="A"]; {write}; b [prompt="B"]; start -> a -> write -> b -> done')
    first, second = fake.requests
    assert first.system == second.system
    assert "ask git for the present" in second.system


def test_the_users_override_replaces_every_layer(project, fake):
    project.write("AGENTS.md", "Use tabs.")
    project.run(ONE_STAGE, system_prompt="Only this.")
    assert fake.requests[0].system == "Only this."


@pytest.mark.parametrize(
    ("provider", "own"), [("anthropic", "CLAUDE.md"), ("openai", ".codex/instructions.md"), ("gemini", "GEMINI.md")]
)
async def test_a_profile_reads_the_common_file_and_its_own(project, fake, monkeypatch, provider, own):
    for name, value in fake.every_env.items():
        monkeypatch.setenv(name, value)
    names = ["AGENTS.md", "CLAUDE.md", ".codex/instructions.md", "GEMINI.md"]
    for name in names:
        project.write(name, f"<{name}>")
    system = await prompt_in(project.workdir, fake, provider=provider)
    assert [name for name in names if f"<{name}>" in system] == ["AGENTS.md", own]


async def test_instructions_come_from_the_root_down_and_from_nowhere_else(project, fake):
    (project.folder / "AGENTS.md").write_text("<outside>")
    for folder, text in {".": "<root>", "app": "<near>", "other": "<aside>"}.items():
        project.write(f"{folder}/AGENTS.md", text)
    (project.workdir / "CLAUDE.md").symlink_to(project.folder / "AGENTS.md")
    (project.workdir / "app/CLAUDE.md").symlink_to("AGENTS.md")
    project.commit()
    system = await prompt_in(project.workdir / "app", fake)
    assert system.index("<root>") < system.index("<near>")
    assert [system.count(text) for text in ("<near>", "<outside>", "<aside>")] == [1, 0, 0]


async def test_instructions_are_redacted_and_bounded(project, fake):
    project.write("AGENTS.md", f"The key is {KEY}.\n" + "é" * 100_000)
    system = await prompt_in(project.workdir, fake)
    assert "The key is" in system and KEY not in system
    assert "truncated at 32KB" in system and len(system.encode()) < 40_000
