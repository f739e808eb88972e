"""A payload that differs from its pin is refused by name, whatever the cache holds."""

import hashlib
import json
import subprocess

import pytest

from toy_project import copy

SOURCE = "toy/report.h"


def edit_manifest(project, change, repin=False):
    path = project.root / "payload/manifest.json"
    before = hashlib.sha256(path.read_bytes()).hexdigest()
    manifest = json.loads(path.read_text())
    change(manifest)
    path.write_text(json.dumps(manifest))
    if repin:
        project.edit("jit/pin.py", before, hashlib.sha256(path.read_bytes()).hexdigest())


def change_a_byte(project):
    project.edit(f"payload/{SOURCE}", "13", "12")
    return SOURCE


def remove_a_file(project):
    (project.root / "payload" / SOURCE).unlink()
    return SOURCE


def remove_the_manifest(project):
    (project.root / "payload/manifest.json").unlink()
    return "manifest.json"


def nest_the_manifest(project):
    (project.root / "payload/manifest.json").write_text("[" * 100_000)
    return "manifest.json"


def rehash_the_manifest(project):
    change_a_byte(project)
    digest = hashlib.sha256((project.root / "payload" / SOURCE).read_bytes()).hexdigest()
    edit_manifest(project, lambda manifest: manifest["files"].update({SOURCE: digest}))
    return "manifest.json"


@pytest.mark.parametrize("cache", ["cold", "warm"])
@pytest.mark.parametrize(
    "damage",
    [change_a_byte, remove_a_file, remove_the_manifest, nest_the_manifest, rehash_the_manifest],
)
def test_damage_is_named(request, cache, damage):
    project = request.getfixturevalue(cache)
    name = damage(project)
    output = project.fail_to_load()
    assert output.startswith("PayloadIntegrityError")
    assert f"  {name} " in output
    assert project.builds == 0


def test_unknown_format_is_refused(warm):
    edit_manifest(warm, lambda manifest: manifest.update(format=2), repin=True)
    assert "manifest.json has format 2, and this loader reads 1" in warm.fail_to_load()


@pytest.mark.parametrize("absolute", [False, True])
def test_path_outside_the_payload_is_refused(warm, absolute):
    outside = warm.root / "outside.h"
    outside.write_bytes(b"")
    name = str(outside) if absolute else "toy/../../outside.h"
    files = {name: hashlib.sha256(b"").hexdigest()}
    edit_manifest(warm, lambda manifest: manifest["files"].update(files), repin=True)
    assert f"{name}, which is outside the payload" in warm.fail_to_load()


def test_module_file_without_a_hash_is_refused(warm):
    edit_manifest(warm, lambda manifest: manifest["files"].pop(SOURCE), repin=True)
    assert f"no hash for {SOURCE}" in warm.fail_to_load()


def test_the_verified_bytes_are_the_ones_compiled(cold):
    cold.wrap_cxx(before=f"echo '#error changed' > '{cold.root}/payload/{SOURCE}'")
    assert "mark 7" in cold.load()
    assert SOURCE in cold.fail_to_load()


def test_clone_with_autocrlf(warm):
    original = warm.folder / "original"
    copy(warm.root, original)
    warm.root = warm.folder / "clone"
    git = ["git", "-C", original, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "add", "."], check=True)
    subprocess.run([*git, "commit", "-qm", "All", "--no-gpg-sign"], check=True)
    subprocess.run([*git, "clone", "-qc", "core.autocrlf=true", ".", warm.root], check=True)
    warm.load()
    assert warm.generate("--check").returncode == 0
