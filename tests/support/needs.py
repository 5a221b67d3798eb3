"""What some tests need from the machine."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
IN_CI = bool(os.environ.get("CI"))
REAL_ENVIRONMENT = dict(os.environ)


def missing(component):
    """Skip for want of a component. CI installs them all, so there it is a failure."""
    if IN_CI:
        pytest.fail(f"needs {component}, which CI should have installed")
    pytest.skip(f"needs {component}", allow_module_level=True)


def corpus(name):
    """A folder of other people's data, kept beside the checkout and not in it."""
    folder = ROOT.parent / "shared" / name
    if not folder.is_dir():
        pytest.skip(f"needs the public `{name}` corpus beside the checkout", allow_module_level=True)
    return folder
