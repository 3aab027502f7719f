"""MIG, SAP and DCI of the checkpoints whose datasets have labelled factors, with and without `align_style`."""

import keras_disent as kd
from benchmarks.options import DataDirectory
from benchmarks.storage import REPOSITORY_ROOT, ResultFile

RESULTS = ResultFile("papers/disentanglement.jsonl", "checkpoint", "align_style")
DATASETS = {"dicyr-toy-shapes": "toy_shapes", "dicyr-cars3d": "cars3d"}
PICTURES_DIRECTORY = REPOSITORY_ROOT / "docs" / "pictures"


def measure_disentanglement(data_dir: DataDirectory = None) -> None:
    """Score the style codes of the toy shapes and Cars3D checkpoints on their test sets, and draw their traversals."""
    for name, dataset in DATASETS.items():
        shipped, test = kd.zoo.load(name), kd.data.load(dataset, "test", data_dir)
        other = shipped.copy(shipped.settings.but(align_style=not shipped.settings.align_style))
        if other.settings.align_style:
            other.fit_style_alignments(kd.data.pair(kd.data.load(dataset, "train", data_dir)))
        for model in shipped, other:
            row = {"checkpoint": name, "align_style": model.settings.align_style, "is_shipped": model is shipped}
            RESULTS.write_row(row | kd.evaluation.score_disentanglement(model, test))
        traversal = kd.evaluation.draw_traversal(shipped, test, columns=10)
        traversal.save(PICTURES_DIRECTORY / f"traversal-{name}.png", optimize=True)
