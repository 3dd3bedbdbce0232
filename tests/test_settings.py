"""Where a setting comes from, and which files are passed over."""

from pathlib import Path

import numpy as np
import pytest

from patchholmes import InputError, Settings
from patchholmes.errors import PatchHolmesWarning

pytestmark = pytest.mark.filterwarnings("error::patchholmes.errors.PatchHolmesWarning")
SAMPLE = Path(__file__).parent / "samples" / "settings-v1.ini"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PATCHHOLMES_OFFLINE", raising=False)


def found(text):
    Path("settings.ini").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Settings.load().replace(cache=None).changes()


@pytest.mark.parametrize("source", ["variable", "file"])
def test_offline_holds_however_the_settings_are_made(monkeypatch, source):
    assert not Settings().offline
    if source == "variable":
        monkeypatch.setenv("PATCHHOLMES_OFFLINE", "1")
    else:
        found("offline = yes")
    made = [Settings(), Settings(top_k=3), Settings.paper(), Settings.small(), Settings.load()]
    assert all(one.offline and one.replace(keep=5).offline for one in made)
    assert not Settings(offline=False).replace(keep=5).offline


@pytest.mark.parametrize(
    "text",
    [
        "[mysqld]\nskip-networking\nport = 3306\n",
        "[a]\nname = 1\nname = 2\n[a]\n",
        "[oven]\ntemperature = 220\nfan\nminutes = 40\n",
        "[DEFAULT]\nworkers = many\n",
        "[tool]\nformat = json\napi_key = x\n",
        "{not an ini file",
        bytes(range(256)),
        "[big]\n" + "a = 1\n" * 200_000,
    ],
    ids=lambda text: repr(text[:12]),
)
def test_another_tools_file_stops_nothing(text):
    assert found(text) == {} and Settings().changes() == {}


@pytest.mark.parametrize(
    "text",
    [
        "rrf_k = 10",
        "[dense]\r\nRRF-K: '10'  # the constant\r\n",
        "[patchholmes]\nformat = 1\n[dense]\n  rrf k = 10\n".encode("utf-16"),
    ],
)
def test_our_file_as_people_write_it(text):
    assert found(text) == {"rrf_k": 10}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[patchholmes]\n\noffline\n", "line 3, .* is not"),
        ("[patchholmes]\nkeep = 1\n[more]\nkeep = 2\n", "sets keep twice"),
        ("keep = 5\nrff_k = 1\n", "Did you mean 'rrf_k'"),
        ("[patchholmes]\nformat = 2\n", "format 2"),
        ("[patchholmes]\napi_key = x\n", "environment"),
        ("keep = 1,5", "keep cannot be '1,5'"),
    ],
)
def test_a_slip_in_our_file_is_named(text, cause):
    with pytest.raises(InputError, match=f"settings.ini.*{cause}"):
        found(text)


def test_a_found_file_cannot_name_a_command_but_a_named_one_can():
    with pytest.warns(PatchHolmesWarning, match="Ignoring llm_url, test_command"):
        assert found("test_command = make\nllm_url = http://127.0.0.1/v1\nkeep = 5") == {"keep": 5}
    assert Settings.load("settings.ini").test_command == "make"


def test_arguments_beat_variables_which_beat_the_file(monkeypatch):
    assert (Settings.load(SAMPLE).retriever, Settings.load(SAMPLE).rrf_k) == ("hybrid", 10)
    monkeypatch.setenv("PATCHHOLMES_RRF_K", "20")
    assert (Settings.load(SAMPLE).rrf_k, Settings.load(SAMPLE, rrf_k=np.int64(30)).rrf_k) == (20, 30)


@pytest.mark.parametrize(
    "values",
    [{"top_k": True}, {"top_k": 2.5}, {"temperature": "nan"}, {"abstain_below": 2}, {"blind": "maybe"}],
)
def test_a_wrong_value_is_refused(values):
    with pytest.raises(InputError, match=f"The setting {min(values)} cannot be"):
        Settings(**values)


def test_a_setting_that_is_gone_stops_nothing(monkeypatch):
    assert found("siblings = false\ntoolset = auto\nkeep = 5") == {"keep": 5}
    monkeypatch.setenv("PATCHHOLMES_SIBLINGS", "true")
    with pytest.warns(PatchHolmesWarning, match="no longer exists") as caught:
        assert found("toolset = guided") == {}
    assert "selector=listwise" in str(caught[0].message) and "siblings" in str(caught[1].message)
