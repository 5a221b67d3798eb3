"""Files as people paste and edit them, and data at the edge of what can be held."""

import json

import pytest

from attractor.errors import AttractorError
from attractor.planning.task_file import TaskFile
from attractor.workspace.local import Workspace


@pytest.mark.parametrize(
    ("text", "cause"),
    [("max_steps =\u00a05", "no-break space"), ("```toml", "'`'"), ("max_steps = " + "9" * 5000, "digits")],
    ids=["space", "fence", "number"],
)
def test_settings_that_are_not_toml_are_refused_with_the_cause(project, text, cause):
    (project.workdir / "attractor.toml").write_text(text)
    with pytest.raises(AttractorError, match=cause):
        project.run("start -> done")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_task_file_is_read_as_an_editor_saves_it(tmp_path, encoding):
    tasks = [{"id": "a", "title": "A", "status": "Closed "}, {"id": "b", "title": "B", "depends_on": ["a"]}]
    (folder := tmp_path / ".attractor/tasks").mkdir(parents=True)
    (folder / "e.json").write_text(json.dumps({"title": "E", "tasks": tasks}), encoding)
    tracker = TaskFile(Workspace(tmp_path))
    assert [task.id for task in await tracker.ready(await tracker.read("e"))] == ["b"]


@pytest.mark.parametrize(
    ("value", "cause"),
    [("[" * 199 + "]" * 199, ""), ("[" * 200 + "]" * 200, "not a JSON object"), ("[" + "1," * 60_000 + "1]", "is cut")],
    ids=["deep", "too deep", "too long"],
)
def test_a_commands_data_is_taken_only_if_it_can_be_kept(project, value, cause):
    (project.workdir / "data").write_text(f'{{"a": {value}}}')
    report = project.run('start -> t -> done; t [shape=parallelogram, tool_command="cat data", parse_json=true]')
    assert report.status == ("failed" if cause else "completed")
    assert cause in (report.error or "")
