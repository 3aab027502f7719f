"""ADAPT's methods on our encoder, and our own recipe."""

from typing import Any

import keras
from sklearn.linear_model import LogisticRegression

import keras_disent as kd
from benchmarks.peers.harness import Predict, Problem, TrainingMonitor
from benchmarks.plain_encoder import build_encoder_layers
from keras_disent.models.registry import get_model_class
from keras_disent.training.fitting import fit_model

DEEP_METHODS, SHALLOW_METHODS = ("DANN", "MCD"), ("CORAL", "SA")


def _create_callbacks(monitor: TrainingMonitor, predict: Predict) -> list[keras.callbacks.Callback]:
    return [keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: monitor.record_step(predict))]


def train_our_recipe(problem: Problem, monitor: TrainingMonitor) -> None:
    recipe = problem.recipe
    model = get_model_class(recipe.method)(seed=0, **recipe.model)
    data = kd.data.pair((problem.source, problem.labels), problem.target, recipe.training.batch_size)
    fit_model(
        model, data, recipe.training.but(steps=monitor.steps), callbacks=_create_callbacks(monitor, model.predict)
    )


def train_peer(method: str, value: float, problem: Problem, monitor: TrainingMonitor) -> None:
    """Train `method`. `value` is a deep method's learning rate, or a shallow one's logistic-regression C."""
    from adapt import feature_based

    if method in SHALLOW_METHODS:
        options: dict[str, Any] = {"n_components": 100} if method == "SA" else {"lambda_": 1.0}
        model = getattr(feature_based, method)(LogisticRegression(C=value), verbose=0, random_state=0, **options)
        model.fit(problem.source, problem.labels, Xt=problem.target)
        return monitor.record_accuracy(
            lambda inputs: model.estimator_.predict_proba(model.transform(inputs, domain="tgt"))
        )

    def build_mlp(*widths: int, activation: str) -> keras.Sequential:
        hidden = [keras.layers.Dense(width, "relu") for width in widths[:-1]]
        return keras.Sequential([*hidden, keras.layers.Dense(widths[-1], activation)])

    keras.utils.set_random_seed(0)
    encoder = (
        build_mlp(256, activation="relu")
        if problem.has_features
        else keras.Sequential(build_encoder_layers(problem.recipe))
    )
    callbacks = _create_callbacks(monitor, lambda inputs: model.task_(model.encoder_(inputs)).numpy())
    if method == "DANN":
        options = {"discriminator": build_mlp(100, 1, activation="sigmoid")}
    else:  # MCD's encoder learns from the labels only in pretraining, which gets the first half of the steps
        stop_pretraining = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda batch, logs: setattr(model, "stop_training", 2 * monitor.step >= monitor.steps)
        )
        options = {"pretrain__callbacks": [*callbacks, stop_pretraining], "pretrain__epochs": monitor.steps}
    model = getattr(feature_based, method)(
        encoder,
        build_mlp(problem.class_count, activation="softmax"),
        loss="categorical_crossentropy",
        optimizer=keras.optimizers.Adam(value),
        copy=False,
        verbose=0,
        random_state=0,
        **options,
    )
    model.fit(
        problem.source,
        keras.utils.to_categorical(problem.labels).astype("float32"),
        Xt=problem.target,
        epochs=monitor.steps,
        batch_size=problem.recipe.training.batch_size,
        callbacks=callbacks,
    )
