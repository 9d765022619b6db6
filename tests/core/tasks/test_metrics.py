import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics

from dropworks.tasks import METRICS, TASKS
from dropworks.tasks.classification import class_figures, confusion_matrix

TASK = TASKS["classification"]
pytestmark = pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")


def case(name):
    generator = np.random.default_rng(0)
    classes = 2 if "two" in name else 70 if "many" in name else 5
    labels = generator.integers(classes - 2 * ("absent" in name), size=300)
    logits = generator.normal(size=(300, classes)) + np.eye(classes)[labels]
    if "ties" in name:
        logits = logits[generator.integers(12, size=300)]
    return (np.zeros_like(logits) if "constant" in name else logits), labels


def by_scikit_learn(logits, labels, weights):
    shares, predicted = softmax(logits, 1), logits.argmax(1)
    known, each = list(range(logits.shape[1])), {"sample_weight": weights}
    present = np.unique(labels[weights > 0])
    bins = np.digitize(shares.max(1).astype(np.float32), np.arange(1, 15) / 15, right=True)
    gaps = weights * (shares.max(1) - (predicted == labels))
    answers = np.repeat(labels, weights), np.repeat(predicted, weights)
    return {
        "loss": metrics.log_loss(labels, shares, labels=known, **each),
        "error": metrics.zero_one_loss(*answers),
        "balanced_error": 1 - metrics.balanced_accuracy_score(*answers),
        "f1": metrics.f1_score(*answers, average="macro"),
        "mcc": metrics.matthews_corrcoef(*answers),
        "auc": np.mean([metrics.roc_auc_score(labels == c, shares[:, c], **each) for c in present]),
        "ece": sum(abs(gaps[bins == b].sum()) for b in range(15)) / weights.sum(),
        "brier": metrics.brier_score_loss(labels, shares, labels=known, **each),
    }


@pytest.mark.parametrize("name", ["plain", "two", "two ties", "ties", "absent", "constant", "many"])
def test_metrics_equal_scikit_learns_with_and_without_weights(name):
    logits, labels = case(name)
    columns = TASK.columns(logits, labels)
    wanted = by_scikit_learn(logits, labels, np.ones(300, int))
    assert TASK.scores(columns) == pytest.approx(wanted, abs=1e-6)
    weights = np.random.default_rng(1).poisson(1, (300, 2))
    for name, score in by_scikit_learn(logits, labels, weights[:, 1]).items():
        needed = {key: columns[key] for key in METRICS[name].needs}
        found = METRICS[name].resampled(needed, weights.astype(float))
        assert found[1] == pytest.approx(score, abs=1e-6), name


def test_auc_is_undefined_with_one_class():
    assert TASK.scores(TASK.columns(np.eye(3), np.zeros(3, int)))["auc"] is None


def test_the_trivial_prediction_is_the_training_splits_priors():
    train, labels = np.repeat([0, 1], [570, 30]), np.repeat([0, 1], [115, 5])
    logits = np.log(np.tile([0.95, 0.05], (120, 1)))
    wanted = by_scikit_learn(logits, labels, np.ones(120, int))
    assert TASK.trivial_scores(train, labels, 2) == pytest.approx(wanted, abs=1e-6)


def test_the_confusion_matrix_and_each_classes_figures():
    logits, labels = case("absent")
    matrix = confusion_matrix(TASK.columns(logits, labels), 5)
    assert (matrix == metrics.confusion_matrix(labels, logits.argmax(1))).all()
    wanted = metrics.precision_recall_fscore_support(labels, logits.argmax(1), zero_division=np.nan)
    figures = class_figures(matrix.diagonal(), matrix.sum(1), matrix.sum(0))
    found = [(c.precision, c.recall, c.f1, c.examples) for c in figures]
    np.testing.assert_allclose(np.array(found, float).T, wanted)


def test_outputs_of_a_diverged_model_give_no_loss_and_raise_nothing():
    outputs = np.array([[np.nan, 0], [np.inf, 0], [1, 0]])
    scores = TASK.scores(TASK.columns(outputs, np.array([0, 1, 0])))
    assert (scores["loss"], scores["ece"]) == (None, None)
