"""An import-linter contract for every plugin in the tree, so that no list can fall behind."""

import sys
from pathlib import Path

import grimp
from importlinter import Contract, ContractCheck, fields, output

ROOT = Path(__file__).parents[2]


class PluginBoundary(Contract):
    private_modules = fields.ListField(subfield=fields.StringField())

    def check(self, graph, verbose):
        packages = [file.parent for file in ROOT.glob("*/*/kpipe_*/__init__.py")]
        sys.path.extend(str(package.parent) for package in packages)
        whole = grimp.build_graph("kpipe", *(package.name for package in packages), cache_dir=None)
        crossings = [
            f"{importer} imports {imported}"
            for importer in sorted(whole.modules)
            for imported in whole.find_modules_directly_imported_by(importer)
            if self._crosses(importer, imported)
        ]
        return ContractCheck(kept=not crossings, metadata={"crossings": crossings})

    def _crosses(self, importer, imported):
        if not importer.startswith("kpipe_"):
            return imported.startswith("kpipe_")
        return any(f"{imported}.".startswith(f"{private}.") for private in self.private_modules)

    def render_broken_contract(self, check):
        for crossing in check.metadata["crossings"]:
            output.print_error(crossing)
