"""The science. It runs on the cluster, in the project's folder there."""

import pickle
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

FOLDS = 3


def train(trial: int, **parameters: float) -> float:
    """Save a classifier of handwritten digits, and return its accuracy."""
    images, digits = load_digits(return_X_y=True)
    classifier = SVC(**parameters).fit(images, digits)
    Path("results").mkdir(exist_ok=True)
    Path(f"results/{trial}.pickle").write_bytes(pickle.dumps(classifier))
    return cross_val_score(classifier, images, digits, cv=FOLDS).mean()
