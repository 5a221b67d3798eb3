"""Running, resuming and checking pipelines from Python."""

import asyncio

import pytest

import attractor

ECHO = 'say [shape=parallelogram, tool_command="echo $word"]; start -> say -> done'


def test_a_paused_run_resumes_and_an_ended_one_is_only_reported(project):
    paused = project.run(ECHO, variables={"word": "hello"}, max_steps=1)
    assert paused.status == "paused"
    done = attractor.resume(paused.id, max_steps=10)
    assert (done.status, done.context["say.output"].strip()) == ("completed", "hello")
    assert attractor.resume(paused.id) == done


def test_what_validate_calls_an_error_is_refused_by_run(project):
    assert [found for found in attractor.validate(project.pipeline(ECHO)) if found.severity == "error"] == []
    broken = project.pipeline("digraph { a -> }")
    assert [(found.severity, found.line) for found in attractor.validate(broken)] == [("error", 1)]
    with pytest.raises(attractor.PipelineError):
        attractor.run(broken, workdir=project.workdir)


def test_one_runner_has_several_runs_going_at_once(project):
    pipeline = project.pipeline(ECHO)

    async def main():
        async with attractor.Runner(home=project.folder / "elsewhere") as runner:
            places = {"one": project.workdir, "two": project.folder}
            runs = (runner.run(pipeline, workdir=place, variables={"word": word}) for word, place in places.items())
            return await asyncio.gather(*runs)

    assert [report.context["say.output"].strip() for report in asyncio.run(main())] == ["one", "two"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"run_id": "../up"}, "cannot be a run's id"),
        ({"max_budget_usd": float("nan")}, "max_budget_usd"),
        ({"script": "not toml"}, r"script\.toml.*line 1"),
        ({"script": "[[typo]]"}, r"script\.toml.*`typo`; the file can set: \w"),
    ],
)
def test_a_bad_option_is_refused_by_name(project, options, message):
    with pytest.raises(attractor.AttractorError, match=message):
        project.run(ECHO, **options)


def test_a_project_cannot_set_an_endpoint_and_is_told_what_it_can_set(project):
    project.write("attractor.toml", 'base_url = "http://127.0.0.1:1"')
    with pytest.raises(attractor.AttractorError, match=r"attractor\.toml.*base_url.*can set: model, "):
        project.run(ECHO)


@pytest.mark.parametrize("place", [".", "manifest.json/logs"])
def test_an_unusable_logs_dir_is_refused_before_anything_runs(project, place):
    project.write("manifest.json", "the project's own")
    with pytest.raises(attractor.AttractorError, match="--logs-dir"):
        project.run(ECHO, logs_dir=project.workdir / place, run_id="r")
    assert project.read("manifest.json") == "the project's own"
    for run_id in ("r", "again"):
        assert project.run(ECHO, logs_dir=project.folder / "logs", run_id=run_id).status == "completed"


def test_a_new_logs_dir_inside_the_repository_is_not_counted_as_work(project):
    project.commit()
    paused = project.run(ECHO, logs_dir=project.workdir / "logs", max_steps=1)
    assert attractor.resume(paused.id, max_steps=10).files_changed == []
