"""The run folder is a true view of the run whenever it stops."""

import json
import shutil
from pathlib import Path

import attractor
from tests.support.fake import Fault

BODY = 'a [prompt="Go"]; t [shape=parallelogram, tool_command="echo red; false"]; start -> a -> t -> done;'


def test_the_folder_holds_each_stages_files_and_is_rebuilt_from_the_journal(project):
    report = project.run(BODY, script='[stage.a]\nreply = "Gone."')
    folder = Path(report.folder)
    shutil.rmtree(folder)
    attractor.resume(report.id)
    texts = [(folder / name).read_text() for name in ("a/prompt.md", "a/response.md", "t/output.txt")]
    assert texts == ["Go", "Gone.", "red"]
    assert json.loads((folder / "t/status.json").read_text())["outcome"] == "fail"
    assert json.loads((folder / "manifest.json").read_text())["status"] == "failed"
    assert json.loads((folder / "checkpoint.json").read_text())["completed_nodes"] == report.completed_nodes


def test_an_unfinished_visit_does_not_show_the_status_of_the_one_before(project, fake):
    fake.queue("Gone.", Fault(401))
    report = project.run(BODY + 't -> a [condition="outcome=fail"]', max_steps=3)
    assert Path(report.folder, "a/status.json").exists()
    assert attractor.resume(report.id, max_steps=9).status == "paused"
    assert not Path(report.folder, "a/status.json").exists()


def test_a_stage_of_any_name_stays_inside_the_folder(walk):
    folder = Path(walk('start -> ".." -> "manifest.json" -> "x/y" -> done').folder)
    assert len(list(folder.glob("*/status.json"))) == 5 and (folder / "manifest.json").is_file()
