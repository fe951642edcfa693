"""Has scikit-learn search over skorch's training loop in two joblib workers, with a long trial and a short one.

This driver is ours. The search, the pool, the loop, the model, the data and the records of each trial are not.
"""

import time

import torch
from sklearn.datasets import load_digits  # type: ignore[import-not-found]
from sklearn.model_selection import GridSearchCV, ShuffleSplit  # type: ignore[import-not-found]
from skorch import NeuralNetClassifier  # type: ignore[import-not-found]
from skorch.callbacks import Callback, TrainEndCheckpoint  # type: ignore[import-not-found]
from skorch.toy import make_classifier  # type: ignore[import-not-found]

# An epoch has 11 batches, so the trials last at least 28 s and 2 s. The long one is handed out first, so the short one
# cannot run before it in the same worker.
EPOCHS = {"long": 128, "short": 10}
BATCH_PAUSE_S = 0.02


class Pause(Callback):  # type: ignore[misc]
    """Keeps a fast machine from ending the long trial before the other worker has been idle for long enough."""

    def on_batch_end(self, *arguments: object, **keywords: object) -> None:
        time.sleep(BATCH_PAUSE_S)


torch.manual_seed(0)
images, labels = load_digits(return_X_y=True)
model = make_classifier(input_units=64, hidden_units=64, output_units=10)()
net = NeuralNetClassifier(model, lr=0.05, batch_size=150, train_split=None, verbose=0)
grid = [{"max_epochs": [EPOCHS[name]], "callbacks": [[Pause(), TrainEndCheckpoint(dirname=name)]]} for name in EPOCHS]
search = GridSearchCV(net, grid, cv=ShuffleSplit(1, random_state=0), n_jobs=2, refit=False, error_score="raise")
search.fit(images.astype("float32") / 16, labels)
print(search.cv_results_["mean_test_score"], search.cv_results_["rank_test_score"])
