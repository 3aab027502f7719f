"""SKADA's methods, the deep ones on a PyTorch copy of our encoder."""

from typing import Any

import numpy as np
import skada
import skada.deep
import skorch
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn

from benchmarks.peers.harness import Problem, TrainingMonitor
from benchmarks.plain_encoder import build_encoder_layers

DEEP_METHODS = ("DANN", "CDAN", "MDD", "MCC", "DeepCoral", "DAN", "DeepJDOT", "SPA")
SHALLOW_METHODS = ("CORAL", "SubspaceAlignment", "OTMapping", "EntropicOTMapping")


class Network(nn.Module):
    def __init__(self, problem: Problem) -> None:
        super().__init__()
        if problem.has_features:
            self.features, self.width = nn.Sequential(nn.Linear(problem.source.shape[1], 256), nn.ReLU()), 256
        else:
            self.features = nn.Sequential(*map(_convert_layer, build_encoder_layers(problem.recipe)))
            self.width = self.features(torch.tensor(_to_channels_first(problem.source[:2]))).shape[1]
        self.head = nn.Linear(self.width, problem.class_count)

    def forward(self, inputs: torch.Tensor, sample_weight: Any = None) -> torch.Tensor:
        return self.head(self.features(inputs))


def _convert_layer(layer: Any) -> nn.Module:
    match type(layer).__name__:
        case "Conv2D":
            kernel_size = layer.kernel_size[0]
            return nn.LazyConv2d(layer.filters, kernel_size, layer.strides, kernel_size // 2, bias=layer.use_bias)
        case "Dense":
            return nn.LazyLinear(layer.units, layer.use_bias)
        case "BatchNormalization":
            return nn.LazyBatchNorm2d() if layer.name.startswith("maps") else nn.LazyBatchNorm1d()
    return {"ReLU": nn.ReLU, "Flatten": nn.Flatten, "Activation": nn.Hardtanh}[type(layer).__name__]()


def _to_channels_first(values: np.ndarray) -> np.ndarray:
    return values if values.ndim == 2 else values.transpose(0, 3, 1, 2)


def train_peer(method: str, value: float, problem: Problem, monitor: TrainingMonitor) -> None:
    """Train `method`. `value` is a deep method's learning rate, or a shallow one's logistic-regression C."""
    sizes = len(problem.source), len(problem.target)
    inputs = _to_channels_first(np.concatenate([problem.source, problem.target]))
    labels, domains = np.concatenate([problem.labels, np.full(sizes[1], -1)]), np.repeat([1, -1], sizes)
    if method in SHALLOW_METHODS:
        options: dict[str, Any] = {
            "SubspaceAlignment": {"n_components": 100},
            "EntropicOTMapping": {"norm": "median", "reg_e": 0.05},
        }
        model = getattr(skada, method)(base_estimator=LogisticRegression(C=value), **options.get(method, {}))
        return monitor.record_accuracy(model.fit(inputs, labels, sample_domain=domains).predict_proba)

    torch.manual_seed(0)
    network = Network(problem)

    @torch.no_grad()
    def predict(values: np.ndarray) -> np.ndarray:
        logits = network.eval()(torch.tensor(_to_channels_first(values))).numpy()
        network.train()
        return logits

    class MonitorCallback(skorch.callbacks.Callback):
        def on_batch_end(self, net: Any, **_: Any) -> None:
            monitor.record_step(predict)

    width, classes = {"num_features": network.width}, {"n_classes": problem.class_count}
    method_options = {"DANN": width, "CDAN": width | classes, "MDD": width | classes, "SPA": width}
    getattr(skada.deep, method)(
        network,
        layer_name="features",
        batch_size=problem.recipe.training.batch_size,
        max_epochs=monitor.steps,
        optimizer=torch.optim.Adam,
        lr=value,
        train_split=None,
        verbose=0,
        callbacks=[MonitorCallback()],
        **method_options.get(method, {}),
    ).fit(inputs, labels, sample_domain=domains)
