import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from itertools import chain
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import skimqa
from skimqa import DEFAULT_MODEL, __version__

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PIP = [sys.executable, "-m", "pip", "--quiet"]
ALONE = ["--no-deps", "--no-index", "--no-build-isolation"]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a git URL, so a file that git ignores would be missing."""
    folder = tmp_path_factory.mktemp("packaging")
    source = folder / "source"
    shutil.copytree(ROOT / "skimqa", source / "skimqa", ignore=shutil.ignore_patterns("__py*"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "all", "--no-gpg-sign"]):
        subprocess.run([*git, *step], cwd=source, check=True)
    subprocess.run([*PIP, "wheel", *ALONE, f"git+{source.as_uri()}"], cwd=folder, check=True)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_file_of_the_package(wheel):
    files = (path for path in (ROOT / "skimqa").rglob("*") if path.is_file())
    expected = {p.relative_to(ROOT).as_posix() for p in files if "__pycache__" not in p.parts}
    assert "skimqa/py.typed" in expected
    assert {n for n in zipfile.ZipFile(wheel).namelist() if n.startswith("skimqa/")} == expected


@pytest.mark.slow
def test_the_installed_wheel_answers_offline_with_the_shipped_skimmer(wheel, tmp_path):
    from skimqa.reader.loading import load_model

    load_model(DEFAULT_MODEL)  # fills the cache
    subprocess.run([*PIP, "install", *ALONE, "--target", tmp_path, wheel], check=True)
    code = (
        "import skimqa, skimqa.demo;"
        # The packed runner would compile its kernels afresh for this folder.
        "reader = skimqa.Reader.from_pretrained(runner='stock');"
        "result = reader.ask('What does the lens float in?', skimqa.demo.TEXT);"
        "print(skimqa.__file__, result.cost.saving, result.answers[0].text, sep='|')"
    )
    settings = os.environ | {"PYTHONPATH": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    output = subprocess.check_output([sys.executable, "-c", code], env=settings, cwd=tmp_path)
    place, saving, answer = output.decode().split("|")
    assert Path(place).is_relative_to(tmp_path) and float(saving) > 2 and "mercury" in answer


@pytest.mark.slow
def test_local_files_only_opens_no_connection(monkeypatch, tmp_path):
    from skimqa.reader.loading import load_model

    load_model(DEFAULT_MODEL)  # fills the cache
    attempts = []

    def refuse(*arguments):
        attempts.append(arguments)
        raise OSError("no network")

    monkeypatch.setattr("socket.socket.send", refuse)  # a connection may be open already
    monkeypatch.setattr("ssl.SSLSocket.send", refuse)
    monkeypatch.setattr("socket.getaddrinfo", refuse)
    assert skimqa.Reader.from_pretrained(local_files_only=True, runner="stock").skimmer
    with pytest.raises(OSError, match="cache"):
        skimqa.Reader.from_pretrained(local_files_only=True, cache_dir=tmp_path)
    assert not attempts


def test_every_declared_library_is_pinned_within_its_range():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    pins = {canonicalize_name(name): version for name, version in pins.items()}
    declared = chain(PROJECT["dependencies"], *PROJECT["optional-dependencies"].values())
    for library in map(Requirement, declared):
        if library.name != "skimqa":
            assert pins[canonicalize_name(library.name)] in library.specifier


def test_every_extra_that_a_message_names_exists():
    texts = (path.read_text(encoding="utf-8") for path in (ROOT / "skimqa").rglob("*.py"))
    named = {name for text in texts for name in re.findall(r"skimqa\[(\w+)\]", text)}
    assert "haystack" in named and named <= set(PROJECT["optional-dependencies"])


def test_without_haystack_its_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "haystack", None)
    monkeypatch.delitem(sys.modules, "skimqa.integrations.haystack", raising=False)
    with pytest.raises(ImportError, match=r"skimqa\[haystack\]"):
        import skimqa.integrations.haystack  # noqa: F401


def test_the_changelog_has_this_version():
    assert __version__ in (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
