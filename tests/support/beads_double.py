"""Stands in for `bd`: the flags are those in the help of 0.62, and the output follows its JSON contract.

It keeps its issues in `.beads/double.json`. There, `fail_after` makes that many-th change fail once it has been made.
"""

import argparse
import json
import os
import sys
from pathlib import Path

STORE = Path(".beads/double.json")
FLAGS = {
    "create": "--title --type --description --acceptance --parent --labels --no-inherit-labels!",
    "list": "--all! --parent --type --label --limit",
    "ready": "--parent --limit",
    "show": "--id",
    "close": "id --reason",
    "update": "id --status",
    "dep": "verb id other",
}


def install(project, monkeypatch):
    """Make the project one that uses Beads, with this program as `bd`."""
    project.write(STORE, json.dumps({"issues": {}, "fail_after": 0}))
    (folder := project.folder / "beads-bin").mkdir()
    (folder / "bd").write_text(f'#!/bin/sh\nexec "{sys.executable}" -IS "{__file__}" "$@"\n')
    (folder / "bd").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


def refuse(message, code="error"):
    sys.exit(json.dumps({"schema_version": 1, "error": message, "code": code}))


def parse():
    parser = argparse.ArgumentParser()
    commands = parser.add_subparsers(dest="command", required=True)
    for name, flags in FLAGS.items():
        command = commands.add_parser(name, allow_abbrev=False)
        for flag in [*flags.split(), "--json!"]:
            command.add_argument(flag.rstrip("!"), **({"action": "store_true"} if flag.endswith("!") else {}))
    return parser.parse_args()


def answer(issues, asked):
    def get(name):
        return issues.get(name) or refuse(f"issue not found: {name}", "not_found")

    def depend(issue, other, kind):
        record = {"issue_id": issue["id"], "depends_on_id": get(other)["id"], "type": kind}
        issue.setdefault("dependencies", []).append(record)
        return record

    def blocked(issue):
        blockers = (each["depends_on_id"] for each in issue.get("dependencies", []) if each["type"] == "blocks")
        return any(issues[name]["status"] != "closed" for name in blockers)

    def children(parent):
        return [issue for issue in issues.values() if issue.get("parent") == parent]

    match asked.command:
        case "create":
            number = len(children(asked.parent)) + 1
            name = f"{asked.parent}.{number}" if asked.parent else f"demo-a{number}f"
            issue = {"id": name, "title": asked.title, "status": "open", "priority": 2, "issue_type": asked.type}
            optional = {
                "description": asked.description,
                "acceptance_criteria": asked.acceptance,
                "labels": asked.labels and asked.labels.split(","),
                "parent": asked.parent,
            }
            issue |= {"created_at": "2027-01-01T00:00:00Z"} | {key: value for key, value in optional.items() if value}
            if asked.parent:
                depend(issue, asked.parent, "parent-child")
            return issues.setdefault(name, issue)
        case "list":
            found = [
                issue
                for issue in reversed(children(asked.parent) if asked.parent else issues.values())
                if (asked.all or issue["status"] != "closed")
                and asked.type in (None, issue["issue_type"])
                and asked.label in (None, *issue.get("labels", []))
            ]
            return found[: int(asked.limit or 50) or None]
        case "ready":
            found = [issue for issue in children(asked.parent) if issue["status"] == "open" and not blocked(issue)]
            return found[: int(asked.limit or 10) or None]
        case "show":
            return [get(asked.id)]
        case "dep":
            return {"status": "added"} | depend(get(asked.id), asked.other, "blocks")
        case "close" if blocked(get(asked.id)) or any(child["status"] != "closed" for child in children(asked.id)):
            return refuse(f"cannot close {asked.id}: it waits for open issues")
        case _:
            get(asked.id)["status"] = "closed" if asked.command == "close" else asked.status
            return [get(asked.id)]


def main():
    asked, store = parse(), json.loads(STORE.read_text())
    result = answer(store["issues"], asked)
    if asked.command not in ("list", "ready", "show"):
        store["fail_after"] -= 1
        STORE.write_text(json.dumps(store))
        if store["fail_after"] == 0:
            refuse("the connection to the database was lost")
    if os.environ.get("BD_JSON_ENVELOPE") == "1":
        result = {"schema_version": 1, "data": result}
    elif isinstance(result, dict):
        result = {"schema_version": 1} | result
    print(json.dumps(result, indent=2) if asked.json else "Done.")


if __name__ == "__main__":
    main()
