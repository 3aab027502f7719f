"""A checkpoint's card: Markdown under the metadata that the Hugging Face Hub reads."""

import re
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from huggingface_hub import EvalResult, ModelCardData
from PIL import Image

from keras_disent import data
from keras_disent.data.sampling import sample, sample_stratified
from keras_disent.data.storage.pixels import to_rgb
from keras_disent.evaluation.traversals import draw_traversal
from keras_disent.files import write_atomically
from keras_disent.models.registry import get_model_class
from keras_disent.zoo import licences
from keras_disent.zoo.records import CARD, PICTURE, Record

# An underscore within a word is not markup.
MARKUP = re.compile(r"[\\`*~\[\]<>&|$:@#{}]|(?<=www)\.|(?<![^\W_])_|_(?![^\W_])")
PICTURE_IMAGE_COUNT, PICTURE_CELL_SIZE = 10, 64
TRAVERSAL_IMAGE_COUNT, TRAVERSAL_UNIT_COUNT = 200, 6


def write_card(record: Record, directory: Path) -> None:
    with write_atomically(directory / CARD) as temporary_path:
        temporary_path.write_text(render_card(record, record.name), "utf-8", newline="\n")


def write_picture(model: Any, test: data.ImageSet, directory: Path) -> None:
    """Write a row of reconstructed test images above a latent traversal. A licence may forbid showing the originals."""
    images = test.take(sample_stratified(test.required_labels(), PICTURE_IMAGE_COUNT))
    row = Image.fromarray(np.hstack(list(to_rgb(model.decode(*model.encode(images))))))
    row = row.resize((len(images) * PICTURE_CELL_SIZE, PICTURE_CELL_SIZE), Image.Resampling.NEAREST)
    traversal = draw_traversal(model, sample(test, TRAVERSAL_IMAGE_COUNT), rows=TRAVERSAL_UNIT_COUNT)
    traversal_top = PICTURE_CELL_SIZE * 3 // 2
    picture = Image.new("RGB", (max(row.width, traversal.width), traversal_top + traversal.height), "white")
    picture.paste(row)
    picture.paste(traversal, (0, traversal_top))
    with write_atomically(directory / PICTURE) as temporary_path:
        picture.save(temporary_path, optimize=True)


def render_card(record: Record, address: str) -> str:
    """The card of a model that `kd.zoo.load(address)` loads."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("keras_disent.zoo", "."),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"text": escape_markdown, "percent": "{:.2%}".format, "count": "{:,}".format}
    input_description = data.describe(record.test_data.name).appearance if record.test_data else ""
    body = environment.get_template("card.md.jinja", globals={"picture": PICTURE}).render(
        record=record,
        address=address,
        method=get_model_class(record.method),
        licences=licences,
        input_description=input_description,
    )
    return f"---\n{build_metadata(record).to_yaml(line_break=chr(10))}\n---\n\n{body}"


def build_metadata(record: Record) -> ModelCardData:
    results = []
    if (test := record.test_data) and record.accuracy is not None:
        results.append(
            EvalResult(
                task_type="image-classification",
                dataset_type=_get_hub_dataset(test.name) or test.name,
                dataset_name=test.name,
                dataset_split=test.split,
                metric_type="accuracy",
                metric_value=round(record.accuracy, 6),
            )
        )
    elif record.accuracy is not None:
        results.append(
            EvalResult("image-classification", "custom", "The author's test set", "accuracy", round(record.accuracy, 6))
        )
    datasets = [repo for used in record.data if (repo := _get_hub_dataset(used.name))]
    return ModelCardData(
        library_name="keras-disent",
        pipeline_tag="image-classification",
        license=record.licence or "unknown",
        license_name=licences.MIXED_NAME if licences.get_mixed_terms(record) else None,
        tags=["keras", record.method, "disentanglement", *(["domain-adaptation"] if record.adapts else [])],
        datasets=list(dict.fromkeys(datasets)) or None,
        metrics=["accuracy"] if results else None,
        model_name=record.name,
        eval_results=results or None,
    )


def escape_markdown(value: Any) -> str:
    """`value` as one line of text, with Markdown and HTML syntax replaced by character references."""
    return MARKUP.sub(lambda match: f"&#{ord(match[0])};", " ".join(str(value).split()))


def _get_hub_dataset(name: str) -> str | None:
    address = data.describe(name.removeprefix("biased_")).hub
    return address.removeprefix("hf://datasets/").partition("@")[0] or None
