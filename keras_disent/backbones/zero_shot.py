"""Zero-shot classification: the class names as classifiers, through a backbone's text encoder."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import special

from keras_disent.backbones.pretrained import Pretrained
from keras_disent.data.storage import cache
from keras_disent.self_training.neighbors import l2_normalize

PROMPT_TEMPLATES = ("a photo of a {}.", "{}")
LOGIT_SCALE = 112.7
"""SigLIP 2's learned factor from cosines to logits."""
PROMPTS_PER_BATCH = 32


def is_descriptive(name: str) -> bool:
    """Whether `name` has words, unlike `7`, `00012`, `class_3` or `n01440764`."""
    return bool(re.search(r"[^\W\d_]", name)) and not re.fullmatch(r"(?i)([a-z]|class|label)[\W_]*\d+", name)


def embed_names(backbone: Pretrained, names: Sequence[str]) -> np.ndarray:
    """`(len(names), width)` unit vectors in the space of the pooled image features. Prompts' embeddings are cached."""
    prompts = [template.format(name.replace("_", " ")) for name in names for template in PROMPT_TEMPLATES]

    def compute_rows(rows: list[int]) -> Iterator[np.ndarray]:
        if rows and backbone.load_text_encoder:
            encode = backbone.load_text_encoder(str(backbone.download()))
            for start in range(0, len(rows), PROMPTS_PER_BATCH):
                yield encode([prompts[row] for row in rows[start : start + PROMPTS_PER_BATCH]])

    keys = [f"text {backbone.identity} {prompt}" for prompt in prompts]
    embeddings = cache.fill_from_cache(np.empty((len(prompts), backbone.width), "float32"), keys, compute_rows)
    return l2_normalize(l2_normalize(embeddings).reshape(len(names), len(PROMPT_TEMPLATES), -1).sum(1))


def compute_logits(features: np.ndarray, name_embeddings: np.ndarray) -> np.ndarray:
    """`(n, classes)` zero-shot logits of pooled image `features`."""
    return LOGIT_SCALE * (features @ name_embeddings.T) / (np.linalg.norm(features, axis=1, keepdims=True) + 1e-12)


def build_surrogate_source(
    target: np.ndarray,
    name_embeddings: np.ndarray,
    rows_per_class: int = 8,
    min_confidence: float = 0.9,
    translation: float = 0.5,
) -> tuple[np.ndarray, np.ndarray]:
    """Features and labels to train on without a source: the rows of `target` that each class name fits best.

    A class with fewer than `rows_per_class` rows above `min_confidence` is filled up with random rows, moved from
    their own name towards its name by the fraction `translation`, so that the model learns it too.
    """
    logits = compute_logits(target, name_embeddings)
    predicted, is_confident = logits.argmax(1), special.softmax(logits, 1).max(1) > min_confidence
    fillers, rows = np.random.default_rng(0).integers(len(target), size=rows_per_class), []
    norms = np.linalg.norm(target[fillers], axis=1, keepdims=True)
    for label, embedding in enumerate(name_embeddings):
        members = np.flatnonzero(is_confident & (predicted == label))
        best_members = members[np.argsort(-logits[members, label])[:rows_per_class]]
        moved = target[fillers] + translation * norms * (embedding - name_embeddings[predicted[fillers]])
        rows.append(np.vstack([target[best_members], moved])[:rows_per_class])
    return np.vstack(rows), np.arange(len(name_embeddings)).repeat(rows_per_class)
