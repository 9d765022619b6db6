"""Tests that need a program are skipped without it, except in CI."""

import os

import pytest


def need(programs):
    """`programs` maps each name to what was found of it."""
    if missing := ", ".join(name for name, found in programs.items() if not found):
        assert "CI" not in os.environ, f"CI must install {missing}"
        pytest.skip(f"Not installed: {missing}")
