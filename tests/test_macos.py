"""What differs on macOS, tried by pretending: no test here has run on a Mac."""

import builtins
import sys

import numpy as np
import pytest

from patchholmes._models import hub
from patchholmes.errors import PatchHolmesError
from patchholmes.retrieve import dense


def test_the_nearest_vectors_are_the_same_without_faiss(monkeypatch):
    vectors = np.random.default_rng(0).normal(size=(200, 8)).astype(np.float32)
    rows, cosines = dense.nearest(vectors, vectors[7], 20)
    monkeypatch.setattr(hub, "copies_clash", lambda: True)
    monkeypatch.setitem(sys.modules, "faiss", None)
    same_rows, same_cosines = dense.nearest(vectors, vectors[7], 20)
    assert same_rows.tolist() == rows.tolist() and same_cosines == pytest.approx(cosines, abs=1e-5)


def test_a_missing_libomp_is_named_with_its_remedy(monkeypatch):
    def importing(name, *args, real=builtins.__import__, **options):
        if name == "lightgbm":
            raise OSError("dlopen(lib_lightgbm.dylib): Library not loaded: @rpath/libomp.dylib")
        return real(name, *args, **options)

    monkeypatch.setattr(hub, "copies_clash", lambda: True)
    monkeypatch.setenv("KMP_DUPLICATE_LIB_OK", "TRUE")
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setattr(builtins, "__import__", importing)
    with pytest.raises(PatchHolmesError, match="brew install libomp"):
        hub.load_lightgbm()
