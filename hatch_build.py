"""Makes kpipe's extras from the plugin folders, each of which names its extra in `[tool.kpipe]`.

An extra points at folders, because the plugins are on no index. With KPIPE_RELEASE=1 it pins
versions instead, for wheels that are installed together by path.
"""

import os
import tomllib
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.requirements import Requirement


class ExtrasHook(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        is_release = os.environ.get("KPIPE_RELEASE") == "1"
        sources: dict[str, str] = {}
        needs: dict[str, set[str]] = {}
        extras: dict[str, set[str]] = {"all": set()}
        for file in Path(self.root).resolve().glob("*/*/pyproject.toml"):
            settings = tomllib.loads(file.read_text("utf-8"))
            if extra := settings.get("tool", {}).get("kpipe", {}).get("extra"):
                project = settings["project"]
                name = project["name"]
                source = f"=={project['version']}" if is_release else f" @ {file.parent.as_uri()}"
                sources[name] = name + source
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
