"""Nearest neighbours by task code or by style code."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from keras_disent import data
from keras_disent.data.image_set import ImageSet
from keras_disent.data.input_protection import protect_inputs
from keras_disent.data.predictions import write_table
from keras_disent.data.sampling import sample_stratified
from keras_disent.errors import UserError, make_unknown_name_error
from keras_disent.evaluation.pictures import compose_grid, make_thumbnails
from keras_disent.evaluation.predictions import split_into_chunks
from keras_disent.outputs import OutputFormat, check_output_path

if TYPE_CHECKING:
    from keras_disent.models.base import Disentangler

CODES = ("task", "style")
MAX_GRID_SIZE = 32
NEIGHBOURS_CSV = OutputFormat("an unedited table of neighbours", rb"\Aquery,rank,path,distance\r\n")


@dataclasses.dataclass(frozen=True)
class Neighbours:
    """The result of `retrieve`.

    Attributes:
        rows: `(queries, count)` indices into `gallery`, nearest first.
        distances: The Euclidean distances between their codes and the query's.
    """

    queries: ImageSet
    gallery: ImageSet
    rows: np.ndarray
    distances: np.ndarray

    def records(self) -> Iterator[tuple[str, int, str, float]]:
        """The query's path, the rank from 1, the neighbour's path and the distance, for every neighbour."""
        for query, rows, distances in zip(self.queries.paths, self.rows, self.distances, strict=True):
            for rank, (path, distance) in enumerate(zip(self.gallery.take(rows).paths, distances, strict=True), 1):
                yield query, rank, path, float(distance)

    def write_csv(self, out: str | Path) -> None:
        """Write `query,rank,path,distance`. An existing `out` must be such a table, and not an input."""
        protect_inputs(Path(out), [], self.queries, self.gallery)
        check_output_path(Path(out), NEIGHBOURS_CSV)
        rows = ([query, str(rank), path, f"{distance:.6f}"] for query, rank, path, distance in self.records())
        write_table(out, ("query", "rank", "path", "distance"), rows)

    def picture(self, size: int = 64) -> Image.Image:
        """A grid with one row per query: the query, then its neighbours. Up to 32 of each, resized to `size`."""
        rows = self.rows[:MAX_GRID_SIZE, :MAX_GRID_SIZE]
        neighbours = make_thumbnails(self.gallery.take(rows.ravel()), size)
        queries = make_thumbnails(self.queries.take(slice(len(rows))), size)
        return compose_grid(neighbours.reshape(*rows.shape, *neighbours.shape[1:]), queries)


def nearest(
    queries: np.ndarray, codes: np.ndarray, count: int, own_rows: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The `count` rows of `codes` nearest to each query, and their distances. The search is exact.

    Distances are computed in blocks, never as one matrix. If the queries are themselves rows of `codes`, `own_rows`
    gives their indices, and no query is returned as its own neighbour.
    """
    from sklearn.neighbors import NearestNeighbors

    self_count = int(own_rows is not None)
    if count < 1 or len(codes) <= self_count:
        raise UserError("Retrieval needs a count of at least 1, and at least one image besides the query.")
    count = min(count, len(codes) - self_count)
    distances, rows = NearestNeighbors(n_neighbors=count + self_count, algorithm="brute").fit(codes).kneighbors(queries)
    if own_rows is None:
        return rows, distances
    # Among duplicates, a query need not come first in its own list.
    others = np.argsort(rows == np.asarray(own_rows)[:, None], axis=1, kind="stable")[:, :count]
    return np.take_along_axis(rows, others, 1), np.take_along_axis(distances, others, 1)


def retrieve(
    model: "Disentangler",
    gallery: Any,
    queries: Any = 8,
    *,
    by: str = "task",
    count: int = 8,
    domain: str | None = None,
    query_domain: str | None = None,
    seed: int = 0,
) -> Neighbours:
    """Find the images whose task code, or style code, is nearest to each query's.

    Args:
        model: A model of any method.
        gallery: The images to search, in any form that `predict` takes.
        queries: Images, or the number of queries to sample from `gallery`.
        by: `"task"` or `"style"`.
        count: The number of neighbours per query.
        domain: The domain of `gallery`.
        query_domain: The domain of `queries`. Default: `domain`.
        seed: The random seed for sampling queries.
    """
    if by not in (known := CODES[: 1 + model.has_style]):
        raise make_unknown_name_error("code", by, known)
    query_domain = query_domain or domain
    if model.get_domain_index(query_domain) != model.get_domain_index(domain):
        if isinstance(queries, int):
            raise UserError("To retrieve across domains, give query images from the other domain too (--query).")
        if by == "style" and model.style_per_domain:
            raise UserError(
                "This model has separate style codes for each domain. Across domains, retrieve by task code."
            )

    def encode_images(images: ImageSet, domain: str | None) -> np.ndarray:
        return np.concatenate([model.encode(chunk, domain)[CODES.index(by)] for chunk in split_into_chunks(images)])

    gallery = data.as_image_set(gallery)
    if not isinstance(queries, int):
        queries = data.as_image_set(queries)
        query_codes = encode_images(queries, query_domain)
        return Neighbours(queries, gallery, *nearest(query_codes, encode_images(gallery, domain), count))
    if queries < 1:
        raise UserError(f"Retrieval needs at least one query, not {queries}.")
    strata = np.zeros(len(gallery)) if gallery.labels is None else gallery.labels
    query_rows = sample_stratified(strata, queries, seed)
    codes = encode_images(gallery, domain)
    return Neighbours(gallery.take(query_rows), gallery, *nearest(codes[query_rows], codes, count, query_rows))
