"""`gemsbok import-oryx`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def import_oryx(
    conf: Annotated[Path, Argument(help="Oryx 2's configuration file.")] = Path("oryx.conf"),
    out: Annotated[Path, Option(help="The settings file to write.")] = Path("gemsbok.toml"),
    force: Annotated[bool, Option("--force", help="Replace it if it exists.")] = False,
) -> None:
    """Write settings that keep an Oryx 2 deployment's behaviour."""
    from gemsbok.oryx.conf import Conf
    from gemsbok.oryx.deployment import deployment_settings
    from gemsbok.oryx.writing import notes, write

    theirs = Conf(conf)
    write(out, theirs, deployment_settings(theirs), force)
    print(f"Wrote {out}.", *notes(theirs), sep="\n")
