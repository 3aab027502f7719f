"""Writing a finished run's report again, from its directory and its data."""

from pathlib import Path

from keras_disent import run_files, zoo
from keras_disent.errors import UserError
from keras_disent.outputs import REPORT_HTML, check_output_path
from keras_disent.runs.description import parse_recipe, read_description
from keras_disent.runs.loading import load_result, load_splits
from keras_disent.training.scoring import select_test_images


def report(run: str | Path, data_dir: str | Path | None = None, out: str | Path | None = None) -> list[Path]:
    """Write the report of a run directory, or of each of its pairs, and return the paths written.

    Args:
        run: A directory that `train` finished.
        data_dir: Where a task's datasets are now. None is where they were for training.
        out: The file to write instead of the run's own `report.html`.
    """
    run = Path(run)
    description, metrics = read_description(run), run_files.read_result(run)
    if pairs := description.get("pairs"):
        if out:
            raise UserError(f"{run} has a report for each pair. With --out, name one, such as {run / pairs[0]}.")
        return [path for pair in pairs for path in report(run / pair, data_dir)]
    path = Path(out) if out else run / run_files.REPORT
    check_output_path(path, REPORT_HTML)
    model = zoo.load(run / run_files.MODEL)
    splits = load_splits(run, data_dir, model)
    scored = select_test_images(splits, model.class_names, drop_overlap=bool(metrics.get("test_images_in_source")))
    load_result(run, parse_recipe(description), splits._replace(test=scored.test), model).write_report(path)
    return [path]
