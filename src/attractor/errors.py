"""The root of every error that is meant for a person to read."""


class AttractorError(Exception):
    """Its message says what is wrong and how to mend it, so it is shown without a traceback."""
