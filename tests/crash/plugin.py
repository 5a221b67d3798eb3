"""A custom handler, in a module light enough for the command to load as a plug-in."""


def stamp(step):
    with open(step.context["log"], "a") as log:
        log.write("stamp\n")
    (step.workspace.root / "stamp.txt").write_text(step.context["ask.label"])
    return "Stamped."
