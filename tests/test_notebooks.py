"""Run every notebook from top to bottom, with the exported module's objects in place of its own.

What students get runs in a process that is offline, has no model and notes every request. A notebook that
asked for a model there runs once more, with it.
"""

import atexit
import importlib
import multiprocessing
import os
import re
import socketserver
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from pathlib import Path

import nbformat
import pytest
from execnb.shell import CaptureShell

from patchholmes.errors import ModelAccessError
from patchholmes.labs import pages, prose

NBS = Path(__file__).parents[1] / "nbs"
NOTEBOOKS = sorted(path.relative_to(NBS).as_posix() for path in NBS.rglob("*.ipynb"))
NOTEBOOKS = [name for name in NOTEBOOKS if ".ipynb_checkpoints" not in name]
LOOPBACK = ("127.0.0.1", "localhost", "::1")
REQUESTS, REFUSALS = [], []  # filled in the offline process


def directive(source, name):
    return re.search(rf"^#\| *{name}", source, re.M)


def run(path, folder):
    "What a notebook prints. The hand-out drops hidden cells, so no shown cell may use their names."
    printed, hidden, module = [], {}, None
    with chdir(folder):
        main, shell = sys.modules["__main__"], CaptureShell()
        atexit.unregister(shell.atexit_operations)  # each would collect garbage at exit: minutes in all
        try:
            for number, cell in enumerate(nbformat.read(path, 4).cells):
                if cell.cell_type != "code":
                    continue
                if name := directive(cell.source, r"default_exp +(\S+)"):
                    module = importlib.import_module(f"patchholmes.{name[1]}".removesuffix(".__init__"))
                before = dict(shell.user_ns)
                if is_hidden := directive(cell.source, r"hide\b"):
                    shell.user_ns.update(hidden | before)
                printed += ["".join(output.get("text", "")) for output in shell.run(cell.source)]
                if shell.exc:
                    raise AssertionError(f"cell {number} failed:\n{cell.source}") from shell.exc
                defined = [
                    key for key, value in shell.user_ns.items() if before.get(key, before) is not value
                ]
                if directive(cell.source, "export"):
                    shell.user_ns.update({key: vars(module)[key] for key in defined if key in vars(module)})
                elif is_hidden:
                    hidden |= {key: shell.user_ns.pop(key) for key in defined if key not in before}
        finally:
            sys.modules["__main__"] = main  # the shell replaced it
    return "".join(printed)


class Proxy(socketserver.StreamRequestHandler):
    "Hears the requests of other programs, such as git, and answers none."

    def handle(self):
        REQUESTS.append(self.rfile.readline().decode().strip())


def refuse_the_network(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host and host not in LOOPBACK:
        REQUESTS.append(host)
        raise OSError(f"no request may go to {host}")


def go_offline(folder):
    proxy = socketserver.TCPServer(("127.0.0.1", 0), Proxy)
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    sys.addaudithook(refuse_the_network)
    for name in list(os.environ):
        if re.match(r"HF_|.*TRANSFORMERS_|PATCHHOLMES_|.*_proxy$", name, re.IGNORECASE):
            del os.environ[name]
    for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
        os.environ[name] = f"http://127.0.0.1:{proxy.server_address[1]}"
    os.environ.update(no_proxy=",".join(LOOPBACK), PATCHHOLMES_OFFLINE="1")
    os.environ.update(HF_HOME=str(folder / "models"), PATCHHOLMES_CACHE=str(folder / "cache"))
    ModelAccessError.__init__ = lambda self, *message: REFUSALS.extend(message)


def run_offline(path, folder):
    "The requests that a notebook made, and whether it asked for a model."
    REQUESTS.clear()
    REFUSALS.clear()
    run(path, folder)
    return REQUESTS, any("not on this machine" in message for message in REFUSALS)


@pytest.fixture(scope="module")
def offline(tmp_path_factory):
    fresh = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, fresh, go_offline, (tmp_path_factory.mktemp("offline"),)) as process:
        yield lambda path: process.submit(run_offline, path, tmp_path_factory.mktemp("student")).result()


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_notebook(name, offline, tmp_path, monkeypatch):
    if name in pages():
        requests, needs_a_model = offline(NBS / name)
        assert requests == []
        if not needs_a_model:
            return
        monkeypatch.setattr(
            "patchholmes.evaluate.cases.starter_case", lambda *_: None
        )  # no test goes to GitHub
    elif "starter" in (NBS / name).read_text("utf-8"):
        monkeypatch.setenv("PATCHHOLMES_OFFLINE", "1")
    run(NBS / name, tmp_path)


def notebook_of(folder, *sources):
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), folder / "trial.ipynb")
    return folder / "trial.ipynb"


def test_a_request_is_noticed_even_if_its_error_is_swallowed(offline, tmp_path):
    by_git = (
        "import os, subprocess\nsubprocess.run(['git', 'ls-remote', os.environ['http_proxy'] + '/a.git'])"
    )
    by_python = "import sys\ntry: sys.audit('socket.getaddrinfo', 'a.invalid')\nexcept OSError: pass"
    requests, _ = offline(notebook_of(tmp_path, by_git, by_python))
    assert "/a.git" in requests[0] and requests[-1] == "a.invalid"


def test_the_offline_process_has_no_model(offline, tmp_path):
    source = "from patchholmes.retrieve.dense import has_embedder\nassert not has_embedder()"
    assert offline(notebook_of(tmp_path, source)) == ([], True)


def test_a_shown_cell_cannot_use_a_hidden_one(tmp_path):
    hidden = ["#| hide\nsecret = 1", "#| hide\nassert secret"]
    with pytest.raises(AssertionError, match="cell 2 failed"):
        run(notebook_of(tmp_path, *hidden, "secret"), tmp_path)


def test_the_jquery_tutorial_quotes_what_it_prints(real_repo, tmp_path):
    real_repo("jquery/jquery")
    printed = run(NBS / "tutorials" / "02_jquery.ipynb", tmp_path).splitlines()
    quoted = re.findall(r"```text\n(.*?)```", prose("tutorials/02_jquery.ipynb"), re.S)
    printed = [line for line in printed if not line.startswith("Indexing")]  # only with an empty cache
    assert [line.rstrip() for line in printed] == "".join(quoted).splitlines() != []
