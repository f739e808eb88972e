"""The entry points' own decisions. released/ tests the plugins inside the real engines."""

import importlib
import logging
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from flashinfer_like.integrations import plugins

REPOSITORY = Path(__file__).parents[2]
GROUPS = {"vllm": "vllm.general_plugins", "sglang": "sglang.srt.plugins"}
SUPPORTED = {"vllm": "0.35.2+cu130", "sglang": "1.0.1.post1"}

pytestmark = pytest.mark.parametrize("engine", GROUPS)


@pytest.fixture
def load(engine, monkeypatch):
    """Runs the entry point that pyproject.toml names, and counts the installations so far."""
    pattern = rf'\[project.entry-points."{GROUPS[engine]}"\]\n\w+ = "(.+):(.+)"'
    module, name = re.search(pattern, (REPOSITORY / "pyproject.toml").read_text()).groups()
    install = mock.Mock()
    monkeypatch.setattr(f"flashinfer_like.integrations.{engine}.install", install)
    monkeypatch.setattr(plugins, "_installed", set())

    def run(setting, version=SUPPORTED[engine]):
        monkeypatch.setenv(f"FLASHINFER_LIKE_{engine.upper()}", setting)
        with mock.patch.object(plugins.metadata, "version", {engine: version}.get):
            getattr(importlib.import_module(module), name)()
        return install.call_count

    return run


@pytest.mark.parametrize(("off", "on"), [("0", "1"), ("false", "true"), ("No", "ON")])
def test_installs_only_when_asked_and_only_once(load, off, on, caplog):
    with caplog.at_level(logging.INFO):
        assert [load(setting) for setting in ("", off, on, on)] == [0, 0, 1, 1]
    assert caplog.text.count("only in a model with GDN or KDA layers") == 1


@pytest.mark.parametrize("version", ["0.3.5", "0.36.0", "0.350.0", "1.1.0", "dev"])
def test_other_releases_are_left_alone_with_a_warning(load, version, caplog):
    assert load("1", version) == load("1", version) == 0
    assert caplog.text.count(f"this is {version}") == 1


def test_an_unclear_setting_is_refused(load):
    with pytest.raises(ValueError, match="'maybe'; it must be one of"):
        load("maybe")


def test_an_unwanted_plugin_imports_nothing_heavy(engine, monkeypatch):
    monkeypatch.delenv(f"FLASHINFER_LIKE_{engine.upper()}", raising=False)
    program = (
        f"import sys, {plugins.__name__} as plugins; plugins.register_{engine}();"
        f"assert not {{'torch', '{engine}'}} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], cwd=REPOSITORY, check=True)
