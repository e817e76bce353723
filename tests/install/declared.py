"""What the pyproject.toml files declare."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]

CORE = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
_NESTED = {
    file.parent.relative_to(ROOT): tomllib.loads(file.read_text("utf-8"))
    for file in sorted(ROOT.glob("*/*/pyproject.toml"))
}
PLUGINS = {folder: s for folder, s in _NESTED.items() if "kpipe" in s.get("tool", {})}
EXTRAS = sorted({settings["tool"]["kpipe"]["extra"] for settings in PLUGINS.values()})


def libraries(*projects):
    """Their requirements other than kpipe's own, which no index may be asked for."""
    needs = {text for settings in projects for text in settings["project"]["dependencies"]}
    return sorted(text for text in needs if not text.startswith("kpipe"))
