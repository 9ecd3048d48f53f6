"""Imports for slow tests that need an extra, made only once such a test runs."""

import importlib
import importlib.util
import os

import pytest


def module_needing(package, module):
    if importlib.util.find_spec(package) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{package} is not installed")
    return importlib.import_module(module)
