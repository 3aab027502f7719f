"""Write the MNIST sample that ships in the package: python training/make_mnist_sample.py [--data-dir D]."""

from pathlib import Path

import numpy as np
import typer

import keras_disent as kd

OUTPUT_PATH = Path(__file__).parents[1] / "keras_disent" / "data" / "catalogue" / "mnist_sample.npz"


def main(data_dir: Path | None = None) -> None:
    train, test = (kd.data.load("mnist", split, data_dir) for split in ("train", "test"))
    train = train.take(np.sort(np.concatenate([np.flatnonzero(train.labels == digit)[:300] for digit in range(10)])))
    test = test.take(slice(2000))
    np.savez_compressed(
        OUTPUT_PATH,
        train_images=train.pixels(28)[..., 0],
        train_labels=np.asarray(train.labels, np.uint8),
        test_images=test.pixels(28)[..., 0],
        test_labels=np.asarray(test.labels, np.uint8),
    )
    print(f"Wrote {OUTPUT_PATH} ({OUTPUT_PATH.stat().st_size:,} bytes)")


if __name__ == "__main__":
    typer.run(main)
