"""Each case of `cases.py`, trained with a method's default recipe and compared with source-only models."""

import fnmatch
from collections.abc import Iterator
from typing import Annotated, Any

import keras
import typer

import keras_disent as kd
from benchmarks import provenance
from benchmarks.accuracy.baselines import score_logistic_regressions
from benchmarks.accuracy.cases import Case, Loader, build_cases
from benchmarks.options import DataDirectory, Hardware
from benchmarks.storage import ResultFile, Row
from keras_disent.runtime.threads import configure_thread_pools
from keras_disent.training.recipe import Recipe
from keras_disent.training.scoring import compute_accuracy, probe_domains
from keras_disent.training.splits import DataSplits, read_splits
from keras_disent.training.trainer import Trainer

SEED_COUNT = 3
ABLATIONS = "paper-objective", "additions-only", "no-names"


def get_result_file(method: str) -> ResultFile:
    return ResultFile(f"own-data/{method}.jsonl", "case", "seed")


def measure_cases(
    method: Annotated[str, typer.Argument(help="dicyr or dsr.")],
    hardware: Hardware,
    data_dir: DataDirectory = None,
    only: Annotated[str, typer.Option(help="A glob of case names.")] = "*",
    held_out: Annotated[bool, typer.Option(help="Include the cases that only validate a finished recipe.")] = False,
    ablations: Annotated[bool, typer.Option(help="For DSR's seed 0, also train DANN and three ablations.")] = False,
    seeds: Annotated[int, typer.Option(help="The number of seeds.")] = SEED_COUNT,
    force: Annotated[bool, typer.Option(help="Also redo results that have the current recipe.")] = False,
) -> None:
    """Train each difficult case with the default recipe of METHOD.

    Each run is recorded as it finishes, and skipped while the recipe is unchanged. Processes can share the work.
    """
    configure_thread_pools()
    recipe, result_file = provenance.resolve_default_recipe(method), get_result_file(method)
    recipe_id = provenance.record_recipe(recipe)
    groups: dict[Loader, dict[str, Case]] = {}
    for name, case in build_cases(method, data_dir).items():
        if fnmatch.fnmatch(name, only) and (held_out or not case.held_out):
            groups.setdefault(case.source, {})[name] = case

    def is_pending(name: str, seed: int) -> bool:
        row = result_file.find_row(case=name, seed=seed)
        return force or row is None or not provenance.is_current(row["recipe"], recipe)

    for seed in range(seeds):
        for group in groups.values():
            with result_file.claim_run(seed, next(iter(group))) as claimed:
                pending = {name: case for name, case in group.items() if claimed and is_pending(name, seed)}
                if not pending:
                    continue
                for row in train_cases(recipe.but(seed=seed), pending, ablations):
                    result_file.write_row(row | {"recipe": recipe_id, "hardware": hardware})
                    summary = "{case}, seed {seed}: {source_only:.2%} → {accuracy:.2%}".format(**row)
                    print(summary, row.get("baselines", ""), row["adaptation_failed"] or "", flush=True)
                keras.backend.clear_session()


def train_cases(recipe: Recipe, cases: dict[str, Case], ablations: bool) -> Iterator[Row]:
    """Yield a result for each of `cases`, which have one source. The source-only models are trained once."""
    source = next(iter(cases.values())).source()
    source_splits = read_splits(source, None, None)
    baseline = Trainer(recipe, source_splits).fit_source_only()
    equal_steps_model = baseline.model
    if recipe.training.warm_start:  # adaptation adds steps to the baseline's, so train a control for as many
        source_only_recipe = recipe.but(ablation="source-only").resolved()
        equal_steps_model = Trainer(source_only_recipe, source_splits).fit(baseline=baseline).model
    for name, case in cases.items():
        splits = read_splits(source, case.target(), case.test())
        assert splits.target is not None and splits.test is not None
        result = Trainer(recipe, splits).fit(baseline=baseline)
        row = {
            "case": name,
            "seed": recipe.seed,
            "held_out": case.held_out,
            "images": {"source": len(source), "target": len(splits.target), "test": len(splits.test)},
            "source_only": compute_accuracy(baseline.model, splits),
            "equal_steps": compute_accuracy(equal_steps_model, splits),
            "accuracy": compute_accuracy(result.model, splits),
            "adaptation_failed": result.metrics["adaptation_failed"],
            "augmentation": result.metrics["augmentation"],
        }
        if recipe.method == "dicyr" or case.source_test:  # no table shows the other cases' probes
            row["probes"] = kd.evaluation.probe(result.model, splits.test, codes=["style"])
        if case.source_test:
            row["domain_probes"] = probe_domains(result.model, case.source_test(), splits.test)
        if recipe.method == "dsr" and recipe.seed == 0:
            row["baselines"] = score_logistic_regressions(source, splits.target, splits.test)
            if ablations:
                row["baselines"] |= score_ablations(recipe, splits)
        yield row


def score_ablations(recipe: Recipe, splits: DataSplits) -> dict[str, Any]:
    """Return the accuracy of DANN and of each of `ABLATIONS`, without the adaptation check."""
    recipes = {"dann": provenance.resolve_default_recipe("dann")}
    recipes |= {name: recipe.but(ablation=name).resolved() for name in ABLATIONS}
    return {
        name: compute_accuracy(Trainer(each, splits).fit(compare=False).model, splits) for name, each in recipes.items()
    }
