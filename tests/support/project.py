"""A scratch project, and the ways in which a user runs pipelines on it."""

import json
import subprocess
import sys
import time

import attractor


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.01)
    return value


class Project:
    """`workdir` is where the work is done. Pipelines and scripts lie outside it, in `folder`."""

    def __init__(self, folder):
        self.folder = folder
        self.workdir = folder / "work"
        self.workdir.mkdir()
        self.started = []

    def write(self, name, text):
        path = self.workdir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def read(self, name):
        return (self.workdir / name).read_text()

    def git(self, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        done = subprocess.run(["git", *identity, *arguments], cwd=self.workdir, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self):
        """Make the workdir a git repository, with all its files committed."""
        self.git("init", "-q", "-b", "main")
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "Start")

    def pipeline(self, body, name="pipeline.dot"):
        """Save a pipeline. A bare body is wrapped in a digraph that has `start` and `done`."""
        if not body.lstrip().startswith("digraph"):
            body = f"digraph Test {{\nstart [shape=Mdiamond]\ndone [shape=Msquare]\n{body}\n}}\n"
        (self.folder / name).write_text(body)
        return self.folder / name

    def script(self, text):
        (self.folder / "script.toml").write_text(text)
        return self.folder / "script.toml"

    def run(self, body, script=None, **options):
        """Run through the Python API, and give the report."""
        if script is not None:
            options["script"] = self.script(script)
        return attractor.run(self.pipeline(body), workdir=self.workdir, **options)

    def start(self, *arguments, **options):
        """Start the command in the workdir. The fixture ends it, if the test does not."""
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [sys.executable, "-m", "attractor", *map(str, arguments)]
        self.started.append(subprocess.Popen(command, cwd=self.workdir, text=True, **streams | options))
        return self.started[-1]

    def cli(self, *arguments, input=None):
        """Run the command to its end. The result has `code`, `out`, `err` and `json`."""
        process = self.start(*arguments, **({} if input is None else {"stdin": subprocess.PIPE}))
        return finish(process, input)


class Finished:
    def __init__(self, code, out, err):
        assert "Traceback (most recent call last)" not in err, err
        self.code, self.out, self.err = code, out, err

    @property
    def json(self):
        return json.loads(self.out)

    def __repr__(self):
        return f"exit {self.code}\n{self.out}\n{self.err}"


def finish(process, input=None):
    out, err = process.communicate(input, timeout=90)
    return Finished(process.returncode, out, err)
