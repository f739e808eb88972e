"""One module reads the environment, and reads every switch and path alike."""

import ast
import os
from pathlib import Path

import pytest

from flashinfer_like import tuning_file
from flashinfer_like.jit import cache, loader, settings
from toy_project import REPOSITORY

READERS = {"environ", "environb", "getenv", "getenvb", "expandvars", "expanduser"}
GUARDS = {
    "FLASHINFER_LIKE_CHECK": settings.check_mode,
    "FLASHINFER_LIKE_NO_COMPILE": loader.compiling_is_forbidden,
}
SWITCHES = {**GUARDS, "FLASHINFER_LIKE_VLLM": lambda: settings.switch("FLASHINFER_LIKE_VLLM")}


@pytest.fixture(autouse=True)
def nothing_said_yet():
    settings.warn_once.cache_clear()
    settings._is_on.cache_clear()


def reads_the_environment(path):
    nodes = ast.walk(ast.parse(path.read_bytes()))
    return any(getattr(node, "attr", getattr(node, "name", None)) in READERS for node in nodes)


def test_only_the_settings_module_reads_the_environment():
    sources = {
        Path(folder, name).resolve()
        for top in ("jit", "flashinfer_like")
        for folder, _, names in os.walk(REPOSITORY / top)
        for name in names
        if name.endswith(".py")
    }
    assert set(filter(reads_the_environment, sources)) == {REPOSITORY.resolve() / "jit/settings.py"}


@pytest.mark.parametrize("name", SWITCHES)
def test_every_switch_takes_the_same_words(monkeypatch, caplog, name):
    for words, expected in (("1,true,YES, On ", True), ("0,False,no,OFF,", False)):
        for word in words.split(","):
            monkeypatch.setenv(name, word)
            assert SWITCHES[name]() is expected, word
    monkeypatch.delenv(name)
    assert SWITCHES[name]() is False and not caplog.messages


@pytest.mark.parametrize("word", ["2", "enabled", "\udcff"], ids=ascii)
@pytest.mark.parametrize("name", GUARDS)
def test_another_word_turns_a_guard_on_with_one_warning(monkeypatch, caplog, name, word):
    monkeypatch.setenv(name, word)
    assert [GUARDS[name](), GUARDS[name]()] == [True, True]
    (warning,) = caplog.messages
    assert f"{name} is {word!r}" in warning


def test_another_word_is_refused_by_any_other_switch(monkeypatch):
    monkeypatch.setenv("FLASHINFER_LIKE_VLLM", "2")
    with pytest.raises(ValueError, match="FLASHINFER_LIKE_VLLM is '2'; it must be one of 1, true"):
        settings.switch("FLASHINFER_LIKE_VLLM")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("FLASHINFER_LIKE_TUNING_FILE", "x"),
        ("FLASHINFER_LIKE_CACHE_DIR", "x/tuning.json"),
        ("XDG_CACHE_HOME", "x/flashinfer_like/tuning.json"),
    ],
)
def test_a_tilde_is_a_home_and_never_a_folder(tmp_path, monkeypatch, caplog, name, expected):
    for other in ("FLASHINFER_LIKE_TUNING_FILE", "FLASHINFER_LIKE_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(other, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv(name, "~/x")
    assert tuning_file.location() == tmp_path / expected
    monkeypatch.setenv(name, "~no-such-user/x")
    assert tuning_file.location().parent == cache.default_root()
    assert cache.default_root() == tmp_path / ".cache/flashinfer_like"
    (warning,) = caplog.messages
    assert name in warning and "no home folder" in warning
