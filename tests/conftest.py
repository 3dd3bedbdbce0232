import os
import tempfile
from pathlib import Path

import pytest

# One throwaway cache for the run, which worker processes inherit. The user's own settings stay out.
if "PYTEST_XDIST_WORKER" not in os.environ:
    for variable in [name for name in os.environ if name.startswith("PATCHHOLMES_")]:
        if variable != "PATCHHOLMES_REPOS":
            del os.environ[variable]
    os.environ.pop("NVD_API_KEY", None)
    _cache = tempfile.TemporaryDirectory(prefix="patchholmes-tests-", ignore_cleanup_errors=True)
    os.environ["PATCHHOLMES_CACHE"] = _cache.name


@pytest.fixture(scope="session")
def real_repo():
    """`real_repo("jquery/jquery")` is the path of that clone; the test is skipped without it."""

    def locate(name):
        if not os.environ.get("PATCHHOLMES_REPOS"):
            pytest.skip("needs PATCHHOLMES_REPOS, a folder of clones as OWNER/NAME")
        path = Path(os.environ["PATCHHOLMES_REPOS"], name)
        if not path.exists():
            pytest.skip(f"needs a clone of {name}")
        return path

    return locate


@pytest.fixture(scope="session")
def shared():
    """The folder of real advisories and benchmark files beside the checkout; skipped without it."""
    for parent in Path(__file__).parents[2:4]:
        if (parent / "shared" / "benchmark").is_dir():
            return parent / "shared"
    pytest.skip("needs the folder `shared` beside the checkout")
