"""Small git repositories for tests, made with fast-import so that any bytes can be committed."""

import subprocess

from patchholmes._history.git import environment

PERSON = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in [("NAME", "Tester"), ("EMAIL", "t@example.org")]
}


def git(folder, *args, data=None):
    env = environment(GIT_ALLOW_PROTOCOL="file", GIT_NO_LAZY_FETCH="0", **PERSON)
    done = subprocess.run(
        ["git", "-C", str(folder), *map(str, args)], input=data, capture_output=True, env=env
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.decode("utf-8", "replace").strip()


def _bytes(value):
    return value.encode() if isinstance(value, str) else value


class History:
    def __init__(self, path, *options):
        path.mkdir(parents=True)
        self.path, self.clock, self.tips = path, 1_600_000_000, {}
        self.git("init", "--initial-branch=main", *options)

    def git(self, *args, data=None):
        return git(self.path, *args, data=data)

    def commit(self, message, files=None, *, branch="main", parents=None, time=None, encoding=None):
        """`files` maps a path to its content, to (mode, content), or to None to delete it."""
        self.clock += 3600
        if parents is None:
            parents = [self.tips[branch]] if branch in self.tips else []
        person = b"Tester <t@example.org> %d +0000" % (self.clock if time is None else time)
        script = b"commit refs/heads/%s\nmark :1\ncommitter %s\n" % (branch.encode(), person)
        script += b"encoding %s\n" % encoding.encode() if encoding else b""
        script += b"data %d\n%s\n" % (len(_bytes(message)), _bytes(message))
        for number, parent in enumerate(parents):
            script += b"%s %s\n" % (b"merge" if number else b"from", parent.encode())
        for path, content in (files or {}).items():
            quoted = b'"%s"' % b"".join(b"\\%03o" % byte for byte in _bytes(path))
            mode, content = content if isinstance(content, tuple) else ("100644", content)
            if content is None:
                script += b"D %s\n" % quoted
            elif mode == "160000":
                script += b"M 160000 %s %s\n" % (content.encode(), quoted)
            else:
                script += b"M %s inline %s\ndata %d\n%s\n" % (
                    mode.encode(),
                    quoted,
                    len(_bytes(content)),
                    _bytes(content),
                )
        self.tips[branch] = self.git("fast-import", "--quiet", "--force", data=script + b"\nget-mark :1\n")
        return self.tips[branch]


def lines(word, count):
    return "".join(f"{word} number {number}\n" for number in range(count))


def project(path, *options):
    """Five commits: a start, a fix on a side branch, a note, the merge, and a backport."""
    history = History(path, *options)
    start = history.commit(
        "Start", {"src/parse.c": "int parseHeader(void)\n{\n  copy(all);\n}\n", "README.md": "Hello\n"}
    )
    fixed = "int parseHeader(void)\n{\n  checkBounds(length);\n  copy(all);\n}\n"
    fix = history.commit("Check bounds\n\nA body.", {"src/parse.c": fixed}, branch="side", parents=[start])
    note = history.commit("Write the docs", {"README.md": "Hello\nworld\n"})
    history.commit("Merge side", {"src/parse.c": fixed}, parents=[note, fix])
    history.commit(
        "Backport", {"src/parse.c": fixed.replace("  check", "\tcheck")}, branch="1.x", parents=[start]
    )
    history.git("tag", "-a", "-m", "First", "v1.0", start)
    return history
