"""Ten tables without a shift: `kd.adapt` beside scaled logistic regression."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import keras_disent as kd
from benchmarks import provenance
from benchmarks.options import Hardware
from benchmarks.storage import ResultFile

RESULT_FILE = ResultFile("shifts/tables.jsonl", "table", "seed")
SEED_COUNT = 3


def generate_tables(seed: int) -> Iterator[tuple[Any, ...]]:
    """Yield the name, the features and the labels of five tables of scikit-learn and five synthetic ones."""
    for name in "iris", "wine", "breast_cancer", "digits":
        yield name.replace("_", " "), *getattr(datasets, f"load_{name}")(return_X_y=True)
    features, progression = datasets.load_diabetes(return_X_y=True, scaled=False)
    yield "diabetes, in terciles", features, np.digitize(progression, np.quantile(progression, [1 / 3, 2 / 3]))
    random = np.random.default_rng(seed)
    labels = random.integers(0, 4, 1000)
    yield "four ordinal classes", labels[:, None] + random.normal(0, 0.25, (1000, 3)), labels
    informative = random.normal(size=(1000, 4)) + 2.5 * (labels[:, None] % 2)
    yield "one dominant column", np.c_[random.normal(50_000, 15_000, 1000), informative], labels % 2
    yield "log-normal columns", np.exp(random.normal(size=(4, 12))[labels] + random.normal(size=(1000, 12))), labels
    options = {"n_classes": 3, "random_state": seed}
    yield "80:15:5 classes", *datasets.make_classification(1000, 8, n_informative=5, weights=[0.8, 0.15], **options)
    yield "200 columns, 15 informative", *datasets.make_classification(1000, 200, n_informative=15, **options)


def measure_tables(hardware: Hardware) -> None:
    """Split each table at random into a source and a target, and score the default recipe on the target."""
    recipe_id = provenance.record_recipe(provenance.resolve_default_recipe("dsr"))
    for seed in range(SEED_COUNT):
        for name, features, labels in generate_tables(seed):
            with RESULT_FILE.claim_run(name, seed) as claimed:
                if not claimed or RESULT_FILE.find_row(table=name, seed=seed, recipe=recipe_id):
                    continue
                source, target = np.array_split(np.random.default_rng(seed).permutation(len(labels)), 2)
                model = kd.adapt((features[source], labels[source]), features[target], seed=seed).model
                logistic = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
                row = {
                    "table": name,
                    "seed": seed,
                    "accuracy": float(np.mean(model.predict(features[target]).argmax(1) == labels[target])),
                    "logistic": logistic.fit(features[source], labels[source]).score(features[target], labels[target]),
                }
                RESULT_FILE.write_row(row | {"recipe": recipe_id, "hardware": hardware})
                print(row, flush=True)
