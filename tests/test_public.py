"""What a release promised keeps working: names, signatures, fields, settings, commands and flags.

`samples/public-v*.txt` hold one promise a line, in a file for each release. A new name or option passes, and
a lost line fails. To promise what you have added, run `python tests/test_public.py`, which only ever adds
lines to the newest file.
"""

import argparse
import dataclasses
import importlib
import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import patchholmes as ph
from patchholmes._cli.main import main, parser
from patchholmes._contains import Containment
from patchholmes._runs.tables import Experiment
from patchholmes._setting_rules import CHOICES
from patchholmes.evaluate.runs import load_run
from patchholmes.select.tools import Toolbox
from patchholmes.trust._whole_fix import FixSet

PACKAGE = Path(ph.__file__).parent
SAMPLES = Path(__file__).parent / "samples"
NEWEST = SAMPLES / "public-v2.txt"
MODULES = {path.relative_to(PACKAGE).with_suffix("").parts: path for path in sorted(PACKAGE.rglob("*.py"))}


def signature(name, function):
    "One line for the required parameters, so that a new one fails, and one for each optional parameter."
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name not in ("self", "cls")]
    required = []
    for place, parameter in enumerate(parameters, 1):
        by_name = parameter.kind is parameter.KEYWORD_ONLY
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"{name} takes {'*' if parameter.kind is parameter.VAR_POSITIONAL else '**'}"
        elif parameter.default is parameter.empty:
            required.append(parameter.name + "=" * by_name)
        else:
            yield f"{name} takes {parameter.name}={parameter.default!r}"
            if not by_name:
                yield f"{name} takes {parameter.name} in place {place}"
    yield f"{name}({', '.join(required)})"


def members(name, cls):
    "The bases, fields, methods and properties of a class, with those that it inherits within the package."
    own = [base for base in cls.__mro__ if base.__module__.startswith("patchholmes")]
    yield from (
        f"{name} derives from {base.__name__}" for base in cls.__mro__[1:] if issubclass(base, Exception)
    )
    fields = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    for member in {*fields, *(member for base in own for member in vars(base))}:
        value = getattr(cls, member, None)
        is_method = inspect.isfunction(value) or inspect.ismethod(value)
        yield from signature(f"{name}.{member}", value) if is_method else [f"{name}.{member}"]
    if issubclass(cls, tuple) or any("__init__" in vars(base) for base in own):
        yield from signature(name, cls)


def described(name, value):
    yield name
    if inspect.isclass(value) and value.__module__.startswith("patchholmes"):
        yield from (line for line in members(name, value) if not re.search(r"\b_", line))
    elif inspect.isfunction(value):
        yield from signature(name, value)


def python_api():
    homes = {}
    for parts in MODULES:
        if not any(part.startswith("_") for part in parts):
            module = importlib.import_module(".".join(["patchholmes", *parts]))
            for name in module.__all__:
                homes[id(getattr(module, name))] = full = ".".join([*parts, name])
                yield from described(full, getattr(module, name))
    for name in dir(ph):
        home = homes.get(id(getattr(ph, name)))
        yield from [f"ph.{name} is {home}"] if home else described(f"ph.{name}", getattr(ph, name))
    yield from described("ph.experiment()", Experiment)
    for call, returned in ("ph.contains()", Containment), ("trust.fix_sets.fix_set()", FixSet):
        yield from (line for line in described(call, returned) if line.startswith(f"{call}."))
    repository = ph.Repository(ph.practice().path)
    toolbox = Toolbox(ph.Advisory("A flaw."), repository.commits[["commit"]], repository)
    for instance in (repository, toolbox):
        yield from (f"{homes[id(type(instance))]}.{name}" for name in vars(instance) if name[0] != "_")


def settings():
    for name, kind in ph.Settings.__annotations__.items():
        yield f"setting {name}: {inspect.formatannotation(kind)}"
        yield from (f"setting {name} = {choice}" for choice in CHOICES.get(name, ()))


def commands(command, name="patchholmes"):
    required, place = [], 0
    for action in command._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, subcommand in action.choices.items():
                yield from commands(subcommand, f"{name} {word}")
        elif not isinstance(action, argparse._HelpAction):
            place += not action.option_strings
            values = {0: "", None: " VALUE", "?": " [VALUE]", "+": " VALUE...", "*": " [VALUE...]"}
            spellings = action.option_strings or [f"argument {place}"]
            required += spellings[:1] * (action.required and action.nargs != "*")
            for spelling in spellings:
                yield f"{name}: {spelling}{values[action.nargs]}"
                yield from (f"{name}: {spelling} = {choice}" for choice in action.choices or ())
    yield f"{name}: requires {', '.join(required) or 'nothing'}"


def surface():
    return {*python_api(), *settings(), *commands(parser())}


def promised():
    return {line for file in SAMPLES.glob("public-v*.txt") for line in file.read_text("utf-8").splitlines()}


def test_every_promise_is_kept():
    assert len(promised()) > 500
    assert sorted(promised() - surface()) == []


@pytest.mark.parametrize(
    ("later", "compatible"),
    [
        (lambda a, b=1, *, c=2, new=3: 0, True),
        (lambda a, b=1, c=2: 0, True),
        (lambda a, b=1, *, c=2, new: 0, False),
        (lambda a, new=3, b=1, *, c=2: 0, False),
        (lambda renamed, b=1, *, c=2: 0, False),
        (lambda a, *, b=1, c=2: 0, False),
        (lambda a, b=1, *, c=9: 0, False),
        (lambda a, b=1: 0, False),
    ],
)
def test_additions_pass_and_changes_fail(later, compatible):
    assert (set(signature("f", lambda a, b=1, *, c=2: 0)) <= set(signature("f", later))) == compatible


def test_the_version_flag(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"patchholmes {ph.__version__}\n"


HEAVY = {"torch", "transformers", "sentence_transformers", "faiss", "smolagents", "openai", "lightgbm"}
HEAVY |= {"matplotlib", "seaborn", "ipywidgets", "scipy", "sklearn"}
HELP = "from patchholmes._cli.main import main\nwith contextlib.suppress(SystemExit): main(['--help'])"


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import patchholmes", HEAVY | {"pandas", "numpy"}),
        (HELP, HEAVY | {"pandas", "numpy"}),
        ("from patchholmes import Advisory, Repository, Settings, find", HEAVY),
    ],
    ids=["import", "help", "find"],
)
def test_heavy_libraries_wait_for_their_first_use(code, unwanted):
    script = f"import contextlib, sys\n{code}\nprint(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    loaded = set(output.splitlines()[-1].split())
    assert "patchholmes" in loaded and not loaded & unwanted


MANUAL = SAMPLES.parents[1] / "nbs" / "reference" / "formats.qmd"
FORMATS = dict(re.findall(r"^\| `(\w+)` \| (\d+) \|", MANUAL.read_text("utf-8"), re.M))


def test_the_manual_lists_the_format_of_every_sample():
    assert {sample.name.partition("-")[0] for sample in SAMPLES.iterdir()} == {*FORMATS, "public"}


@pytest.mark.parametrize(("name", "newest"), FORMATS.items())
def test_each_version_of_a_format_has_a_sample_that_a_test_names(name, newest):
    tests = "".join(path.read_text("utf-8") for path in SAMPLES.parent.glob("test_*.py"))
    samples = list(SAMPLES.glob(f"{name}-*"))
    assert {int(sample.stem.rpartition("-v")[2]) for sample in samples} == set(range(1, int(newest) + 1))
    assert [sample.name for sample in samples if sample.name not in tests] == []


def test_a_stored_trace_opens_and_plays():
    from controls import text

    from patchholmes.display import widgets

    [line] = load_run(SAMPLES / "trace-v1.jsonl")
    selection = ph.Selection.from_dict(line["selection"])
    assert [step["tool"] for step in selection.trace] == ["list_candidates", "read_commit", "submit_answer"]
    assert selection.commit == line["commit"] and selection.stop_reason == "submitted"
    assert line["selection"].items() <= json.loads(json.dumps(selection.to_dict())).items()
    assert "list_candidates" in text(widgets.trace_player(line))


if __name__ == "__main__":
    added = sorted(surface() - promised())
    with NEWEST.open("a", encoding="utf-8", newline="\n") as file:
        file.writelines(f"{line}\n" for line in added)
    print(f"{len(added)} lines added to {NEWEST.name}.")
