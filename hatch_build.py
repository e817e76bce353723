"""Makes kpipe's extras from the plugin folders, each of which names its extra in `[tool.kpipe]`.

An extra points at folders, because the plugins are on no index. With KPIPE_RELEASE=1 it pins
versions instead, for wheels that are installed together by path.
"""

import os
import subprocess
import tomllib
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.requirements import Requirement


class ExtrasHook(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        is_release = os.environ.get("KPIPE_RELEASE") == "1"
        sources: dict[str, str] = {}
        needs: dict[str, set[str]] = {}
        extras: dict[str, set[str]] = {"all": set()}
        root = Path(self.root).resolve()
        origin = _origin_of_pips_clone(root)
        for file in root.glob("*/*/pyproject.toml"):
            settings = tomllib.loads(file.read_text("utf-8"))
            if extra := settings.get("tool", {}).get("kpipe", {}).get("extra"):
                project = settings["project"]
                name = project["name"]
                folder = file.parent.relative_to(root).as_posix()
                url = f"{origin}#subdirectory={folder}" if origin else file.parent.as_uri()
                sources[name] = f"{name}=={project['version']}" if is_release else f"{name} @ {url}"
                needs[name] = {Requirement(text).name for text in project.get("dependencies", ())}
                extras.setdefault(extra, set()).add(name)
                extras["all"].add(name)

        def with_siblings(names: set[str]) -> set[str]:
            """An installer would ask an index for a sibling that the extra left out."""
            wider = names.union(*(needs[name] & sources.keys() for name in names))
            return names if wider == names else with_siblings(wider)

        # From an sdist, hatchling would take the extras that PKG-INFO has, with the folders of the
        # machine that made it. It runs this hook again only if some other field is dynamic.
        metadata["gui-scripts"] = {}
        metadata["optional-dependencies"] = {
            extra: sorted(sources[name] for name in with_siblings(names))
            for extra, names in sorted(extras.items())
        }


def _origin_of_pips_clone(root: Path) -> str | None:
    """pip deletes its clone and caches the wheel, whose extras must then name the repository."""
    is_pips = root.name.startswith("pip-req-build-") or root.parent.name.startswith(
        ("pip-install-", "pip-wheel-", "pip-download-")
    )
    if not is_pips or not (root / ".git").exists():
        return None

    def git(*arguments: str) -> str:
        return subprocess.check_output(["git", *arguments], cwd=root, text=True).strip()

    url = urlsplit(git("config", "remote.origin.url"))
    if not url.scheme or url.password or (url.username and url.scheme != "ssh"):
        return None  # a token would be kept in the installed metadata
    # Older pips refuse a URL with no host.
    url = url._replace(netloc=url.netloc or "localhost")
    return f"git+{url.geturl()}@{git('rev-parse', 'HEAD')}"
