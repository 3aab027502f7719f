"""`keras-disent label`."""

import webbrowser
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from keras_disent import run_files, zoo
from keras_disent.errors import UserError


def label(
    run: Annotated[Path, Argument(metavar="RUN", help="A run directory that train finished, with a target.")],
    out: Annotated[Path | None, Option(help="The CSV that stores every label. Default: RUN/labels.csv.")] = None,
    port: Annotated[int, Option(min=0, max=65535, help="The port on 127.0.0.1. Default: any free one.")] = 0,
    random_fraction: Annotated[
        float, Option(min=0, max=1, help="The fraction of images drawn at random, for the accuracy estimate.")
    ] = 0.3,
    browser: Annotated[bool, Option(help="Open the page in the default browser.")] = True,
) -> None:
    """Label target images on a local page that refits after every ten, then train on them."""
    from keras_disent.cli.train import format_estimates, format_results
    from keras_disent.labelling import label_file, next_commands, server, session, suggestions
    from keras_disent.labelling.active_learner import ActiveLearner
    from keras_disent.runs import loading, training
    from keras_disent.training.data_arguments import list_sets

    # This refuses a run that Finish could not train again, before any label is given.
    target_locations = list_sets(loading.read_arguments(run)["target"])
    run_files.read_result(run)
    out = out or run / label_file.DEFAULT_NAME
    with label_file.LabelFile(out) as file:
        file.read_records()  # a foreign file is refused before the slow part
        model = zoo.load(run)
        splits = loading.load_splits(run, model=model)
        if splits.target is None:
            raise UserError(f"{run} was trained without --target, so it has no images to label.")
        if splits.target.holds_features:
            raise UserError(f"The target of {run} holds features, which a page cannot show. Use keras-disent suggest.")
        source = splits.source if splits.source_kind == "labelled" else None
        target = splits.target.take(suggestions.sample_candidate_rows(splits.target))
        learner = ActiveLearner.from_model(model, target, source, splits.labelled)
        options = session.SessionOptions(random_fraction=random_fraction)
        page = server.LabellingServer(session.LabellingSession(learner, file, options), source)
        with page.serve(port) as url:
            try:
                print(f"Label at {url}\nEvery label is saved in {out}. Ctrl-C stops the server.", flush=True)
                if browser:
                    webbrowser.open(url)
                page.finish_requested.wait()
                metrics = training.train(out=run, labelled=out).metrics
            except KeyboardInterrupt:
                print(f"\nStopped with {page.session.label_count:,} labels.")
                if suggestions.contains_labels(out):
                    print(
                        f"To train on them:\n  {next_commands.format_command('train', '--out', run, '--labelled', out)}"
                    )
                raise Exit(130) from None
            except UserError as error:
                page.publish_outcome(f"Training failed: {error}\nYour labels are in {out}.")
                raise
            next_command = next_commands.format_command("predict", run, target_locations[0])
            results = [*format_estimates(metrics, []), *format_results(metrics)]
            outcome = "\n".join([*results, f"Saved in {run}. To write its predictions:", f"  {next_command}"])
            print(outcome, flush=True)
            page.publish_outcome(outcome)
