"""`python -m benchmarks active-learning`."""

import time
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Annotated

import numpy as np
import typer

import keras_disent as kd
from benchmarks.active_learning import protocol
from benchmarks.options import DataDirectory, Hardware, create_app

if TYPE_CHECKING:
    from keras_disent.data.image_set import ImageSet

app = create_app("Accuracy against the number of target labels.")
Pairs = Annotated[list[str] | None, typer.Option("--pair", help="DATASET:SOURCE:TARGET. Default: every pair.")]


def load_pair(pair: str, data_dir: Path | None) -> tuple["ImageSet", "ImageSet"]:
    """The source and the target of `DATASET:SOURCE:TARGET`, with the source's class indices."""
    dataset, *domains = pair.split(":")
    source, target = (kd.data.load(dataset, domain, data_dir) for domain in domains)
    return source, target.with_classes(source.class_names)


@app.command("accuracy")
def run_accuracy(
    hardware: Hardware,
    data_dir: DataDirectory = None,
    pairs: Pairs = None,
    model_seed_count: Annotated[int, typer.Option(min=1, help="For how many seeds to train the saved model.")] = 3,
) -> None:
    """Measure the learner, its saved model, the labelling session and the baselines. Recorded runs are skipped."""
    from benchmarks.active_learning import baselines, learner
    from keras_disent.backbones.backbone import Backbone
    from keras_disent.backbones.pretrained import DEFAULT

    for pair in pairs or protocol.SHIFT_PAIRS + protocol.OFFICE_HOME_PAIRS:
        curve_seeds = [seed for seed in protocol.SEEDS if not protocol.CURVE_RESULTS.find_row(pair=pair, seed=seed)]
        model_seeds = [
            seed
            for seed in protocol.SEEDS[:model_seed_count]
            if not protocol.MODEL_RESULTS.find_row(pair=pair, seed=seed)
        ]
        if not (curve_seeds or model_seeds):
            continue
        source, target = load_pair(pair, data_dir)
        active_learner = kd.ActiveLearner(source, target.without_labels())
        run = {"pair": pair, "hardware": hardware, "target_count": len(target)}
        for seed in model_seeds:
            held_out_rows = protocol.sample_held_out_rows(len(target), seed)
            row = learner.measure_saved_model(active_learner, target, held_out_rows, seed)
            protocol.MODEL_RESULTS.write_row(run | {"seed": seed} | row)
            print(pair, seed, row, flush=True)

        methods, labels = {}, np.r_[source.required_labels(), target.required_labels()]
        if curve_seeds and pair in protocol.SHIFT_PAIRS:
            model, backbone = active_learner.model, Backbone(DEFAULT, None)
            embeddings = baselines.scale_features(model.traits(source, "source")[0], model.traits(target)[0])
            pooled = baselines.scale_features(backbone.extract_features(source), backbone.extract_features(target))
            methods = {
                "pooled_random": ("random", pooled, protocol.RANDOM_LABEL_COUNTS),
                "random": ("random", embeddings, protocol.RANDOM_LABEL_COUNTS),
                **{name: (name, embeddings, protocol.LABEL_COUNTS) for name in ("margin", *protocol.PEER_STRATEGIES)},
            }
        for seed in curve_seeds:
            held_out_rows = protocol.sample_held_out_rows(len(target), seed)
            row = {"learner": learner.measure_learner_curve(active_learner, target, held_out_rows)}
            if methods:
                row |= learner.measure_session(active_learner, target, held_out_rows)
            for name, (strategy, features, counts) in methods.items():
                row[name] = baselines.measure_baseline_curve(
                    strategy, features, labels, len(source), held_out_rows, counts, seed
                )
            protocol.CURVE_RESULTS.write_row(run | {"seed": seed} | row)


@app.command("speed")
def run_speed(hardware: Hardware, source_count: int = 2500, target_count: int = 10_000) -> None:
    """Measure the CPU time of a refit with the next selection, and of training with labels, on synthetic embeddings."""
    random, class_count, width = np.random.default_rng(0), 65, 768
    labels = np.arange(source_count + target_count) % class_count
    features = random.normal(size=(class_count, width))[labels] + random.normal(0, 3, (len(labels), width))
    features[source_count:] += random.normal(size=width)
    source, target = np.split(features.astype("float32"), [source_count])
    learner = kd.ActiveLearner((source, labels[:source_count]), target)
    rows, round_seconds = learner.select_rows(protocol.LABELS_PER_ROUND), []
    while len(learner.labelled_rows) < protocol.HEADLINE_LABEL_COUNT:
        start = time.process_time()
        learner.add_labels(rows, labels[source_count + rows])
        rows = learner.select_rows(protocol.LABELS_PER_ROUND)
        round_seconds.append(time.process_time() - start)
    start = time.process_time()
    learner.adapt()
    seconds = {"training_seconds": time.process_time() - start, "round_seconds": median(round_seconds)}
    protocol.SPEED_RESULTS.write_row({"target_count": target_count, "hardware": hardware} | seconds)
    print(seconds)


@app.command("plot")
def write_plot() -> None:
    """Draw docs/pictures/active-learning.png from the recorded results."""
    from benchmarks.active_learning.plot import draw_curves

    draw_curves()
