"""`keras-disent publish`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from keras_disent.errors import UserError


def publish(
    to: Annotated[str, Option(help="USER/REPO; for --all or a run of several pairs, a user or organisation.")],
    model: Annotated[str | None, Argument(help="A run directory, a .keras file or a checkpoint's name.")] = None,
    publish_zoo: Annotated[bool, Option("--all", help="Publish the zoo, and point its records at the Hub.")] = False,
    public: Annotated[
        bool | None, Option("--public/--private", help="Default: private, but public for --all.", show_default=False)
    ] = None,
    licence: Annotated[
        str | None, Option("--licence", "--license", help="The weights' licence on the Hub, such as apache-2.0.")
    ] = None,
    with_report: Annotated[
        bool, Option("--with-report", help="Also upload report.html, which shows your images and their paths.")
    ] = False,
    zoo: Annotated[
        Path | None, Option(help="For --all: a directory of checkpoints instead of the bundled one.")
    ] = None,
) -> None:
    """Upload a model, its metrics and a card to the Hugging Face Hub."""
    from keras_disent.zoo import publishing

    if publish_zoo == (model is not None):
        raise UserError("Give either one MODEL or --all.")
    if model is not None:
        if zoo:
            raise UserError("--zoo requires --all.")
        locations = publishing.publish(model, to, public=bool(public), licence=licence, with_report=with_report)
    elif licence or with_report:
        raise UserError("--all takes neither --licence nor --with-report: checkpoints have licences and no reports.")
    else:
        locations = publishing.publish_all(to, public=public is not False, zoo=zoo)
    print(*locations, sep="\n")
