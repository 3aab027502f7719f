"""One DiCyR training step in float64 TensorFlow operations, following the paper's update rules.

It shares no code with the library. In place of gradient reversal, each group of weights has its own loss.
"""

import keras
import numpy as np
import tensorflow as tf

CLASS_COUNT = 3
ACTIVATIONS = {"linear": tf.identity, "relu": tf.nn.relu, "hard_tanh": lambda x: tf.clip_by_value(x, -1, 1)}
TARGET_GRADIENT_SIGNS = {"codes": 0, "directions": 0, "cosines": 1, "reversed-cosines": -1}
detach, mean, total = tf.stop_gradient, tf.reduce_mean, tf.reduce_sum


def to_float64(values):
    return tf.constant(np.asarray(values, "float64"))


def compute_distances(a, b):
    return tf.sqrt(total((a - b) ** 2, 1) + 1e-30)


def normalize_rows(x):
    return x / total(x, 1, keepdims=True)


def compute_hard_cross_entropy(labels, probabilities, weights):
    log_likelihoods = tf.math.log(tf.gather(probabilities, tf.argmax(labels, 1), batch_dims=1))
    return -mean(tf.cast(weights, "float64") * log_likelihoods)


class ReferenceStep:
    """Copies the initial weights of `model`, and computes the step from its settings."""

    def __init__(self, model):
        self.model, self.settings = model, model.settings
        self.weights = {id(weight): to_float64(weight.numpy()) for weight in model.trainable_weights}
        self.moving_statistics = {}

    def apply_stack(self, stack, x, training=True):
        for layer in stack.parts:
            weights = [self.weights[id(weight)] for weight in layer.trainable_weights]
            match type(layer).__name__:
                case "Dense":
                    x = x @ weights[0] + sum(weights[1:])
                case "Conv2D":
                    x = tf.nn.conv2d(x, weights[0], layer.strides, "SAME") + sum(weights[1:])
                case "DomainBatchNormalization":
                    center, variance = self.moving_statistics.get(id(layer), (0, to_float64(1)))
                    if training:
                        center, variance = tf.nn.moments(tf.reshape(x, (-1, x.shape[-1])), 0)
                        self.moving_statistics[id(layer)] = 0.05 * detach(center), 0.95 + 0.05 * detach(variance)
                    scale, offset = weights or (1, 0)
                    x = (x - center) / tf.sqrt(variance + 1e-5) * scale + offset
                case "GroupNormalization":
                    center, variance = tf.nn.moments(x, (1, 2), keepdims=True)
                    x = (x - center) / tf.sqrt(variance + 1e-5)
                case "ResidualBlock":
                    x = x + self.apply_stack(layer.branch, tf.nn.relu(x))
                case "MaxPooling2D":
                    x = tf.reduce_max(tf.reshape(x, (len(x), x.shape[1] // 2, 2, x.shape[2] // 2, 2, -1)), (2, 4))
                case "UpSampling2D":
                    x = tf.repeat(tf.repeat(x, 2, 1), 2, 2)
                case "ReLU":
                    x = tf.nn.relu(x)
                case "Flatten":
                    x = tf.reshape(x, (len(x), -1))
                case "Reshape":
                    x = tf.reshape(x, (-1, *layer.target_shape))
                case "Permute":
                    x = tf.transpose(x, (0, *layer.dims))
                case other:
                    assert other in ("Activation", "GradientReversal")
            x = ACTIVATIONS[getattr(layer, "activation", keras.activations.linear).__name__](x)
        return x

    def encode(self, x, domain, training=True, rows=slice(None)):
        """All of `x` passes through the trunk, and its `rows` through the heads."""
        encoder = self.model.encoder
        if self.settings.network == "compact":
            center, variance = tf.nn.moments(x, (1, 2, 3), keepdims=True)
            deviation = tf.sqrt(variance + 1e-4)
            features = self.apply_stack(encoder.trunk, (x - center) / deviation, training)[rows]
            statistics = 8 * (tf.concat([mean(x, (1, 2)), deviation[:, 0, 0]], 1) - 0.3)[rows]
            style_inputs = tf.concat([features, statistics], 1)
        else:
            features = style_inputs = self.apply_stack(encoder.trunk, x)
        style = self.apply_stack(encoder.style_heads[domain], style_inputs, training)
        return self.apply_stack(encoder.task_head, features), style

    def reencode_images(self, x, domain):
        return self.encode(x, domain, training=not self.settings.anchored)

    def decode(self, task, style, domain):
        task = detach(task) if self.settings.shield_task_code else task
        return tf.sigmoid(self.apply_stack(self.model.decoders[domain], tf.concat([task, style], 1)))

    def classify(self, task):
        return tf.nn.softmax(self.apply_stack(self.model.classifier, task))

    def compare_codes(self, a, b):
        return mean((a - b) ** 2) if self.settings.distance == "mean-square" else mean(compute_distances(a, b))

    def compute_independence(self, task, style):
        """C3 twice: with gradients through the predictors only, and through the predicted codes only."""
        if self.settings.independence_form == "directions":
            task, style = tf.math.l2_normalize(task, 1), tf.math.l2_normalize(style, 1)
        codes = [task, style]
        predictions = [
            self.apply_stack(self.model.task_predictor, style),
            self.apply_stack(self.model.style_predictor, task),
        ]
        if "cosines" in self.settings.independence_form:
            codes, predictions = list(map(tf.cos, codes)), list(map(tf.cos, predictions))
        return {
            "independence": sum(map(self.compare_codes, map(detach, codes), predictions)),
            "independence_targets": sum(map(self.compare_codes, codes, map(detach, predictions))),
        }

    def compute_cycle(self, task, style, negative, labels, domain):
        count = self.settings.cycled
        task, labels = task[:count], labels[:count]
        partner = tf.gather(style, [count - 1, *range(count - 1)])
        new_task, new_style = self.reencode_images(self.decode(task, partner, domain), domain)
        if self.settings.cycle_form == "codes":
            task_loss = self.compare_codes(new_task, task)
        elif self.settings.cycle_form == "outputs":
            task_loss = self.compare_codes(self.classify(new_task), self.classify(task))
        else:
            task_loss = compute_hard_cross_entropy(labels, self.classify(new_task), tf.reduce_max(labels, 1))
        hinges = tf.nn.relu(compute_distances(new_style, partner) - compute_distances(new_style, negative[:count]) + 1)
        return self.settings.cycle_task_weight * task_loss + mean(hinges)

    def compute_domain_terms(self, x, task, style, labels, domain):
        count = self.settings.reconstructed
        decoded = self.decode(task[:count], style[:count], domain)
        contrasted = self.encode(x, 1 - domain)[1] if self.settings.crossed_style_heads else style
        centering = to_float64(np.eye(len(x)) - 1 / len(x))
        style_kernel = centering @ tf.exp(-mean((style[:, None] - style) ** 2, 2)) @ centering
        label_kernel = centering @ labels @ tf.transpose(labels) @ centering
        centroids = tf.transpose(labels) @ task / tf.maximum(total(labels, 0)[:, None], 1e-8)
        return {
            "reconstruction": -mean(x[:count] * tf.math.log(decoded) + (1 - x[:count]) * tf.math.log(1 - decoded)),
            **self.compute_independence(task, contrasted),
            "cycle": self.compute_cycle(task, style, contrasted, labels, domain),
            "dependence": tf.linalg.trace(style_kernel @ label_kernel) / tf.norm(style_kernel) / tf.norm(label_kernel),
            "compactness": mean(compute_distances(task, labels @ centroids)),
        }

    def compute_pseudo_labels(self, task, exponent):
        probabilities = detach(self.classify(task))
        return normalize_rows(probabilities / (mean(probabilities, 0) + 1e-3) ** exponent)

    def compute_terms(self, batch, crossed_indices):
        settings, self.moving_statistics = self.settings, {}
        x_s = to_float64(batch["source"]["inputs"] / 255)
        y_s = to_float64(np.eye(CLASS_COUNT)[batch["source"]["labels"]])
        target, batch_size = batch.get("target"), len(x_s)
        x_t = to_float64(target["inputs"] / 255) if target else None
        if settings.anchored:
            exponent = float(target["class_coverage"][0]) * settings.balance
            current = self.compute_pseudo_labels(self.encode(x_t, 1, training=False)[0], exponent)
            y_t = normalize_rows((current + 0.02) * (target["prior_probabilities"] + 0.02))
            rows = [*range(settings.reconstructed), *range(batch_size)]
            x_t, y_t = tf.gather(x_t, rows), tf.gather(y_t, rows)
            thresholds = target["class_thresholds"][0][np.argmax(y_t, 1)]
            task_s, style_s = self.encode(tf.concat([x_s, x_t], 0), 0, rows=slice(batch_size))
            task_t, style_t = self.encode(tf.concat([x_s, x_t], 0), 1, rows=slice(batch_size, None))
        else:
            task_s, style_s = self.encode(x_s, 0)
        terms = self.compute_domain_terms(x_s, task_s, style_s, y_s, 0)
        terms["task"] = compute_hard_cross_entropy(y_s, self.classify(task_s), 1)
        if not target:
            return terms
        if not settings.anchored:
            task_t, style_t = self.encode(x_t, 1)
            y_t, thresholds = self.compute_pseudo_labels(task_t, settings.balance), settings.confidence
        for name, value in self.compute_domain_terms(x_t, task_t, style_t, y_t, 1).items():
            terms[name] = terms[name] + value

        p_t, is_confident = self.classify(task_t), np.max(y_t, 1) > thresholds
        proportions = mean(p_t, 0)
        terms["information"] = -mean(total(p_t * tf.math.log(p_t), 1))
        terms["information"] += settings.balance * total(proportions * tf.math.log(proportions))
        terms["pseudo_label"] = compute_hard_cross_entropy(y_t, p_t, is_confident)

        rows = slice(settings.cycled)
        task_st = self.reencode_images(detach(self.decode(task_s[rows], style_t[rows], 1)), 1)[0]
        task_ts = self.reencode_images(detach(self.decode(task_t[rows], style_s[rows], 0)), 0)[0]
        if crossed_indices:  # as the paper prints it
            task_st, task_ts = task_ts, task_st
        p_st, p_ts = self.classify(task_st), self.classify(task_ts)
        if settings.cross_domain_form == "codes":
            parts = self.compare_codes(task_s[rows], task_st), self.compare_codes(task_t[rows], task_ts)
        elif settings.cross_domain_form == "outputs":
            parts = self.compare_codes(y_s[rows], p_st), self.compare_codes(p_t[rows], p_ts)
        else:
            class_weights = np.minimum(CLASS_COUNT * np.mean(y_t, 0), 1) if settings.anchored else np.ones(CLASS_COUNT)
            parts = (
                compute_hard_cross_entropy(y_s[rows], p_st, class_weights[batch["source"]["labels"][rows]]),
                compute_hard_cross_entropy(y_t[rows], p_ts, is_confident[rows]),
            )
        return terms | {"cross_domain": sum(parts)}

    def compute_gradients(self, batch, crossed_indices=False, encoder_sign=-1):
        """Return the terms and each weight's gradient. The predictors minimize C3, and the encoder maximizes it."""
        term_weights = self.settings.weights
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(list(self.weights.values()))
            all_terms = self.compute_terms(batch, crossed_indices)
            terms = {name: value for name, value in all_terms.items() if term_weights.get(name)}
            predictor_loss = term_weights["independence"] * terms["independence"]
            target_weight = TARGET_GRADIENT_SIGNS[self.settings.independence_form] * term_weights["independence"]
            other_loss = sum(term_weights[name] * value for name, value in terms.items() if name != "independence")
            other_loss += encoder_sign * predictor_loss + target_weight * all_terms["independence_targets"]
        predictor_weights = self.model.task_predictor.weights + self.model.style_predictor.weights
        gradients = tape.gradient(other_loss, self.weights, unconnected_gradients="zero")
        gradients |= tape.gradient(
            predictor_loss, {id(weight): self.weights[id(weight)] for weight in predictor_weights}
        )
        return {name: float(value) for name, value in terms.items()}, gradients
