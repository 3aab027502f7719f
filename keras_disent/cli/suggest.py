"""`keras-disent suggest`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from keras_disent import run_files, zoo
from keras_disent.cli.arguments import Data, DataDir, Model, SkipDamaged, read_data
from keras_disent.data.input_protection import protect_inputs
from keras_disent.errors import UserError


def suggest(
    model: Model,
    data: Data,
    count: Annotated[int, Option(help="How many images.")] = 30,
    out: Annotated[Path, Option(help="The CSV to write. The page is written beside it.")] = Path("few.csv"),
    labelled: Annotated[
        list[str] | None,
        Option(metavar="DATA", help="Images that have labels, besides a run's own. Never selected. May be repeated."),
    ] = None,
    label_studio: Annotated[
        bool, Option("--label-studio", help="Also write tasks and a labeling interface for Label Studio.")
    ] = False,
    data_dir: DataDir = None,
    skip_damaged: SkipDamaged = False,
) -> None:
    """Select the images most worth labelling, and write an offline page to label them on."""
    from keras_disent.labelling import next_commands, suggestions

    labelled = labelled or []
    images = read_data(data, data_dir, skip_damaged, labelled=False)
    suggestions.check_output_paths(out, label_studio)
    protect_inputs(out, [model, data, *labelled], images)
    if label_studio and images.holds_features:
        raise UserError(f"{data} holds features, which Label Studio cannot show. Leave --label-studio out.")
    loaded, run = zoo.load(model), run_files.find_run_directory(model)
    labelled_sets = [*(suggestions.list_run_labels(run, images) if run else []), *labelled]
    examples = suggestions.read_labelled_examples(labelled_sets or None, loaded, images, skip_damaged)
    selected = suggestions.select_suggestions(loaded, images, count, examples)
    if not len(selected.rows):
        raise UserError(f"Every {images.unit} of {data} already has a label.")

    options = ["--count", str(count), *(["--label-studio"] if label_studio else [])]
    commands = next_commands.format_next_commands(model, data, out, labelled, skip_damaged, options)
    suggestions.write_suggestion_table(out, selected)
    print(f"Wrote {len(selected.rows):,} {images.unit}s to {out}. Fill in its `label` column.")
    if not images.holds_features:
        page_path = suggestions.write_offline_page(out, selected, commands and commands.train)
        print(f"Or open {page_path}, and save its download as {out}.")
    if label_studio:
        tasks_path, interface_path = suggestions.write_label_studio_files(out, selected)
        print(f"Or import {tasks_path} into Label Studio with {interface_path}, and export CSV as {out}.")
    if commands:
        print(f"Then train on the labels:\n  {commands.train}\nAfter that, for another round:\n  {commands.suggest}")
