"""Finding a domain's files below whichever folder the user named."""

from pathlib import Path

from ..._util.files import read_text
from ...errors import InputError

_LEVELS = ("domains", "tau2", "tau2/domains", "data/tau2/domains", "")
_PACKED = ("", ".xz", ".gz")


def present(folder: Path, name: str) -> Path | None:
    """A file or folder by upstream's name. Data files may be compressed."""
    endings = ("",) if name.endswith(".md") else _PACKED
    return next((path for ending in endings if (path := folder / f"{name}{ending}").exists()), None)


def required(folder: Path, name: str) -> Path:
    return present(folder, name) or folder / name  # whose reader then says that it is missing


def domain_folder(data: Path, domain: str, *needs: str) -> Path:
    """`data` is the domain's own folder, or one above it. Each need is a name, or several joined by " or "."""
    folder = next((each for level in _LEVELS if (each := data / level / domain).is_dir()), data)
    if missing := [need for need in needs if not any(present(folder, name) for name in need.split(" or "))]:
        raise InputError(f"{folder} does not hold tau2-bench's {domain} domain: it has no {', '.join(missing)}")
    return folder


def user_guidelines(folder: Path, *, with_tools: bool) -> str | None:
    """Upstream keeps them beside `domains/`. A copy of the data may leave that level out."""
    name = "simulation_guidelines_tools.md" if with_tools else "simulation_guidelines.md"
    paths = [parent / "user_simulator" / name for parent in folder.resolve().parents[:2]]
    return next((text_of(path) for path in paths if path.is_file()), None)


def text_of(path: Path) -> str:
    text = read_text(path)
    if not text.strip():
        raise InputError(f"{path}: the file is empty")
    return text
