"""An MkDocs hook that builds the zoo's gallery, and a page for each checkpoint, from the records and cards."""

from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.plugins import get_plugin_logger
from mkdocs.structure.files import File, Files
from mkdocs.utils.meta import get_data
from PIL import Image

from keras_disent import resources
from keras_disent.models.registry import METHODS
from keras_disent.zoo import licences, records

README_CHECKPOINT = "dicyr-svhn-mnist"
log = get_plugin_logger("gallery")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pictures = Path(config.docs_dir, "pictures")
    for record in records.list():
        _check_picture(pictures / f"{record.name}.png", record)
        if record.name == README_CHECKPOINT:
            _check_picture(pictures / "swap.png", record)
        files.append(File.generated(config, f"zoo/{record.name}.md", content=_format_page(record)))
        if record.pictured:
            picture = (resources.ZOO / record.name / records.PICTURE).read_bytes()
            files.append(File.generated(config, f"zoo/{record.name}.png", content=picture))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    for method in METHODS:
        if (placeholder := f"<!-- checkpoints of {method} -->") in markdown:
            tiles = "".join(_format_tile(record) for record in records.list() if record.method == method)
            markdown = markdown.replace(placeholder, f'<div class="grid gallery" markdown>\n{tiles}</div>')
    return markdown


def _check_picture(path: Path, record: records.Record) -> None:
    """Warn unless the picture's metadata has the SHA-256 of the checkpoint's current weights."""
    if path.exists():
        with Image.open(path) as picture:
            if picture.info.get("sha256") == record.sha256:
                return
    log.warning("%s is missing or shows other weights. Run: python training/make_pictures.py %s", path, record.name)


def _format_tile(record: records.Record) -> str:
    page, test = f"zoo/{record.name}.md", record.test_data
    facts = [
        f"{record.size / 1e6:.1f} MB",
        licences.NAMES.get(record.licence or "", record.licence),
        f"on the Hub as `{record.hub.repo}`" if record.hub else "bundled",
    ]
    paragraphs = [
        f"[![A picture made by {record.name}](pictures/{record.name}.png)]({page})",
        f"**[{record.name}]({page})**",
        f"**{record.accuracy:.2%}** on `{test.name}:{test.split}`" if test else "",
        " · ".join(filter(None, facts)),
    ]
    return '<div class="card" markdown>\n' + "\n\n".join(paragraphs) + "\n</div>\n"


def _format_page(record: records.Record) -> str:
    """The checkpoint's card, with its picture under the title."""
    title, _, body = get_data((resources.ZOO / record.name / records.CARD).read_text("utf-8"))[0].partition("\n")
    body = body.replace(f"]({records.PICTURE})", f"]({record.name}.png)")
    picture = f"![A picture made by {record.name}](../pictures/{record.name}.png){{ .picture }}"
    return f"{title}\n\n{picture}\n\n[How to read the picture](../zoo.md#{record.method})\n{body}"
