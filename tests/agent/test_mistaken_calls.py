"""A call that cannot mean what the model wanted changes nothing, and says why."""

import pytest

from tests.support.agents import ONE_STAGE
from tests.support.fake import call


@pytest.mark.parametrize(
    ("tool", "arguments", "message"),
    [
        ("shell", {"command": "touch made", "cwd": "sub"}, "shell has no argument 'cwd'. It takes: command, "),
        ("write_file", {"file_path": "~/notes", "content": ""}, "~/notes is outside the working directory"),
        ("write_file", {"file_path": "new/", "content": ""}, "new/ is a folder"),
        ("edit_file", {"file_path": "gone", "old_string": "a", "new_string": "b"}, "gone does not exist"),
        ("edit_file", {"file_path": "wide", "old_string": "a=1", "new_string": "a=2"}, "UTF-16"),
    ],
)
def test_the_model_is_told_of_its_mistake(project, fake, tool, arguments, message):
    (wide := project.workdir / "wide").write_text("a=1", encoding="utf-16")
    fake.queue(call(tool, **arguments), "Done.")
    project.run(ONE_STAGE)
    assert message in fake.requests[-1].results[0]
    assert list(project.workdir.iterdir()) == [wide]
