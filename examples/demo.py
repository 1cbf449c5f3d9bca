"""Tunes a small neural network on scikit-learn's digits: TPE picks configs, and ASHA stops poor ones."""

import tempfile
import time

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

from tunefork import tune
from tunefork.tune.schedulers import ASHAScheduler

images, labels = load_digits(return_X_y=True)
train_images, test_images, train_labels, test_labels = train_test_split(images / 16, labels, random_state=0)


def train(config):
    model = MLPClassifier(
        hidden_layer_sizes=[config["width"]],
        learning_rate_init=config["learning_rate"],
        alpha=config["weight_decay"],
        random_state=0,
    )
    while True:  # One epoch at a time, until the scheduler ends the trial.
        model.partial_fit(train_images, train_labels, classes=range(10))
        tune.report({"accuracy": model.score(test_images, test_labels)})


if __name__ == "__main__":
    began = time.time()
    results = tune.Tuner(
        train,
        param_space={
            "width": tune.choice([16, 32, 64, 128]),
            "learning_rate": tune.loguniform(1e-4, 1e-1),
            "weight_decay": tune.loguniform(1e-6, 1e-1),
        },
        tune_config=tune.TuneConfig(
            metric="accuracy",
            mode="max",
            num_samples=60,
            search_alg=tune.search.TPESearch(seed=0),
            scheduler=ASHAScheduler(max_t=27, reduction_factor=3),
        ),
        run_config=tune.RunConfig(name="digits", storage_path=tempfile.mkdtemp(prefix="tunefork-demo-")),
    ).fit()

    best = results.get_best_result()
    epochs = sum(result.metrics["training_iteration"] for result in results)
    print(f"\n{len(results)} trials and {epochs} epochs in {time.time() - began:.1f} s")
    print(f"Best accuracy: {best.metrics['accuracy']:.3f}, with {best.config}")
    print(f"Results are in {results.experiment_path}")
