"""`kpipe plugins`."""

from collections import defaultdict

from kpipe.cli.root import Failure
from kpipe.cli.terminal import print_table
from kpipe.plugins import KINDS, installed


def show_offers() -> None:
    plugins = installed()
    names: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    owners: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for offer in sorted(plugins.offers, key=lambda o: (KINDS.index(o.kind), o.plugin, o.name)):
        kind = offer.kind.replace("_", " ")
        names[kind, offer.plugin].append(offer.name)
        owners[kind, offer.name].append(offer.plugin)
    rows = [(kind, plugin, ", ".join(offered)) for (kind, plugin), offered in names.items()]
    print_table(("Kind", "Plugin", "Names"), rows)
    faults = [f"{plugin} is broken and left out. {why}" for plugin, why in plugins.broken.items()]
    faults += (
        f"{' and '.join(several)} each offer {name!r} among the {kind}, so that name cannot be "
        "used. Uninstall all but one."
        for (kind, name), several in owners.items()
        if len(several) > 1
    )
    if faults:
        raise Failure("\n".join(faults))
