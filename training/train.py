"""Train a task: python training/train.py --task svhn_mnist. The options are those of `keras-disent train`."""

import sys

from keras_disent.cli import main

if __name__ == "__main__":
    sys.argv.insert(1, "train")
    main()
