"""The base commit's files, through a git store of the harness's own that no sandbox sees."""

import hashlib
import os
import shutil
import subprocess
import tarfile
import zipfile
import zlib
from collections.abc import Collection, Iterable
from pathlib import Path

from ..._util.json_text import repair_surrogates
from ..._util.values import shorten
from ...errors import InfrastructureError
from .patches import by_file

_SECONDS = 600
_NOT_SOURCE = (".git", ".hg", ".svn", ".jj", ".venv", "__pycache__")
_WHO = {"NAME": "tracegrade", "EMAIL": "tracegrade@localhost", "DATE": "2000-01-01T00:00:00Z"}
_VARIABLES = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "LC_ALL": "C",
    **{f"GIT_{role}_{name}": value for role in ("AUTHOR", "COMMITTER") for name, value in _WHO.items()},
}
# Bytes go in and out as they are, whatever a .gitattributes file says.
_ATTRIBUTES = "* -text -filter -ident !eol !working-tree-encoding !diff\n"


class GitFailed(InfrastructureError):
    """Git exited with an error."""


class GitRefused(Exception):
    """A patch does not apply. The agent can cause that, so it is not an outage."""


def _git(*arguments: str | Path, cwd: Path, feed: bytes = b"", fine: Collection[int] = (0,)) -> bytes:
    variables = {"PATH": os.environ.get("PATH", os.defpath), **_VARIABLES}
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=cwd, env=variables, input=feed, capture_output=True, timeout=_SECONDS, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InfrastructureError(f"git could not be run: {error}") from None
    if done.returncode not in fine:
        raise GitFailed(shorten(done.stderr.decode(errors="replace").strip(), 400))
    return done.stdout


def history_of(source: Path) -> Path | None:
    """The git folder of a clone, bare or not."""
    if (source / ".git").exists():
        return source / ".git"
    return source if (source / "HEAD").is_file() and (source / "objects").is_dir() else None


class GitStore:
    """A git repository outside the sandbox. It never reads the work tree's `.git`, which the agent can write to."""

    def __init__(self, folder: Path, work_tree: Path) -> None:
        self._folder, self._work_tree = folder, work_tree
        self._base = ""
        _git("init", "--quiet", "--bare", "--template=", folder, cwd=folder.parent)
        (folder / "info").mkdir()
        (folder / "info/attributes").write_text(_ATTRIBUTES)

    def check_out(self, source: Path, commit: str) -> set[str]:
        """Fill the work tree, and give it a history of that one commit. Returns the files' paths."""
        history = history_of(source)
        self._base = self._borrow(history, commit) if history else self._take_in(source)
        if source.is_dir():  # an archive was unpacked in place
            self._run("read-tree", self._base)
            self._run("checkout-index", "--all", "--index")
        self._give_history()
        paths = set(map(os.fsdecode, self._run("ls-files", "-z").split(b"\0")[:-1]))
        (self._folder / "rules").mkdir()
        rules = [path for path in paths if path.rpartition("/")[2] == ".gitignore"]
        self._run("checkout-index", "-z", "--stdin", feed=_listed(rules), tree=self._folder / "rules")
        return paths

    def has(self, commit: str) -> bool:
        """Whether the repository has this commit."""
        return bool(self._run("rev-parse", "--quiet", "--verify", f"{commit}^{{commit}}", fine=(0, 1)))

    def take_files(self, commit: str, paths: Iterable[str]) -> None:
        """Restore these paths from a commit."""
        self._run("--literal-pathspecs", "restore", f"--source={commit}", "--", *paths)

    def apply(self, patch: str) -> bool:
        """Apply a patch, all or nothing. Returns False if it applied only with less context."""
        feed = (patch if patch.endswith("\n") else f"{patch}\n").encode(errors="replace")
        refusals = []
        for leeway in ([], ["-C1"], ["-C0"]):
            try:
                self._run("apply", "--whitespace=nowarn", *leeway, feed=feed)
                return not leeway
            except GitFailed as failure:
                refusals.append(str(failure))
        raise GitRefused(refusals[0])

    def ignored(self, paths: Collection[str]) -> set[str]:
        """Those of the paths that the base commit's .gitignore files exclude."""
        feed, rules = _listed(f"./{path}" for path in paths), self._folder / "rules"
        found = self._run("check-ignore", "--no-index", "-z", "--stdin", feed=feed, tree=rules, fine=(0, 1))
        return {os.fsdecode(path)[2:] for path in found.split(b"\0")[:-1]}

    def blob(self, data: bytes) -> str:
        """Store a blob and return its hash."""
        content = b"blob %d\0%s" % (len(data), data)
        name = hashlib.sha1(content, usedforsecurity=False).hexdigest()
        if not (path := self._folder / "objects" / name[:2] / name[2:]).exists():
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(zlib.compress(content, 1))
        return name

    def diff_after(self, entries: dict[str, str | None]) -> dict[str, str]:
        """Note each path's new mode and blob, None for one that is gone. Gives every changed file's patch."""
        gone_first = sorted(entries.items(), key=lambda item: item[1] is not None)
        feed = _listed(f"{entry or '0 ' + '0' * 40}\t{path}" for path, entry in gone_first)
        self._run("update-index", "-z", "--add", "--replace", "--index-info", feed=feed)
        files = self._diff()
        # A patch is stored as text, so a file in another encoding goes as binary.
        if undecoded := [path for path, text in files.items() if not _is_unicode(text)]:
            binary = self._diff(as_binary=True)
            files |= {path: repair_surrogates(binary[path]) for path in undecoded}
        return files

    def _diff(self, *, as_binary: bool = False) -> dict[str, str]:
        (self._folder / "info/attributes").write_text(_ATTRIBUTES + "* -diff\n" * as_binary)
        options = ("--cached", "--patch", "--binary", "--full-index", "--no-renames")
        # In a work tree of its own, since git may read a work tree's file in place of a blob.
        patch = self._run("diff-index", *options, self._base, tree=self._folder / "rules")
        return by_file(patch.decode(errors="surrogateescape"))

    def _run(
        self, *arguments: str | Path, feed: bytes = b"", tree: Path | None = None, fine: Collection[int] = (0,)
    ) -> bytes:
        tree = tree or self._work_tree
        return _git(f"--git-dir={self._folder}", f"--work-tree={tree}", *arguments, cwd=tree, feed=feed, fine=fine)

    def _borrow(self, history: Path, commit: str) -> str:
        objects = _git(f"--git-dir={history}", "rev-parse", "--git-path", "objects", cwd=history.parent)
        (self._folder / "objects/info/alternates").write_bytes(objects)
        if not self.has(commit):
            raise InfrastructureError(f"the clone at {str(history).removesuffix('/.git')} lacks the commit {commit}")
        return self._run("rev-parse", f"{commit}^{{commit}}").decode().strip()

    def _take_in(self, source: Path) -> str:
        if not source.is_dir():
            for path in list(_unpack(source, self._folder / "unpacked").iterdir()):
                path.rename(self._work_tree / path.name)
        skipped = [f":(exclude,glob)**/{name}/**" for name in _NOT_SOURCE]
        tree = source if source.is_dir() else None
        self._run("-c", "core.compression=0", "add", "--all", "--force", "--", ".", *skipped, tree=tree)
        files = self._run("write-tree").decode().strip()
        return self._run("commit-tree", "-m", "Base", files).decode().strip()

    def _give_history(self) -> None:
        """Give the work tree a `.git` with only the base commit's objects, so that no later fix can leak."""
        own = self._work_tree / ".git"
        _git("init", "--quiet", "--template=", "--initial-branch=main", cwd=self._work_tree)
        listed = [line.split()[1:3] for line in self._run("ls-tree", "-r", "-t", self._base).splitlines()]
        names = self._run("rev-parse", self._base, f"{self._base}^{{tree}}")
        names += b"".join(name + b"\n" for kind, name in listed if kind != b"commit")
        self._run("pack-objects", "--quiet", "--window=0", "--compression=1", own / "objects/pack/pack", feed=names)
        for name in ("shallow", "refs/heads/main"):
            (own / name).write_text(f"{self._base}\n")
        with (own / "config").open("a") as config:
            config.write("[user]\n\tname = agent\n\temail = agent@localhost\n")
        shutil.copy2(self._folder / "index", own / "index")


def _listed(items: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(item) + b"\0" for item in items)


def _is_unicode(text: str) -> bool:
    return text.encode(errors="ignore").decode() == text


def _is_source(name: str) -> bool:
    return set(name.split("/")).isdisjoint(_NOT_SOURCE)


def _unpack(archive: Path, folder: Path) -> Path:
    """Gives the top of the source: the archive's one folder, if that is all it holds."""
    folder.mkdir()
    try:
        if tarfile.is_tarfile(archive):
            with tarfile.open(archive) as tar:
                tar.extractall(folder, (each for each in tar if _is_source(each.name)), filter="data")
        else:
            with zipfile.ZipFile(archive) as zipped:
                for member in (each for each in zipped.infolist() if _is_source(each.filename)):
                    path = Path(zipped.extract(member, folder))
                    path.chmod(0o755 if member.is_dir() or member.external_attr >> 16 & 0o100 else 0o644)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, OSError) as error:
        raise InfrastructureError(f"{archive} cannot be unpacked as a tar or zip archive: {error}") from None
    inside = list(folder.iterdir())
    return inside[0] if len(inside) == 1 and inside[0].is_dir() and not inside[0].is_symlink() else folder
