"""Seeded simulations of coverage. With 300 trials, a 95% interval covers less than 92% of the
time with a probability of 1%."""

import numpy as np
import pytest
from scipy import special, stats

from dre_jax.metrics import bootstrap, calibration, intervals, ranking, structure, task
from dre_jax.metrics.specs import Predictions

TRIAL_COUNT = 300
MIN_COVERAGE = 0.92


def assert_covers(expected, sample_estimate, max_width=np.inf):
    rng = np.random.default_rng(0)
    _, lows, highs = np.transpose([sample_estimate(rng) for _ in range(TRIAL_COUNT)])
    assert np.mean((lows <= expected) & (expected <= highs)) >= MIN_COVERAGE
    assert np.mean(highs - lows) <= max_width


def make_predictions(logits, labels, domains=None, units=None):
    domains = np.zeros_like(labels) if domains is None else domains
    return Predictions(logits[:, None], labels, domains, units=units, positive_class=1)


def sample_predictions(rng, labels, accuracies, **annotations):
    is_correct = rng.random(len(labels)) < accuracies
    return make_predictions(np.where(is_correct == labels, 1.0, -1.0), labels, **annotations)


@pytest.mark.parametrize(("successes", "count"), [(80, 80), (0, 12), (30, 80), (490, 500)])
def test_independent_proportion_has_wilson_interval(successes, count):
    expected = stats.binomtest(successes, count).proportion_ci(method="wilson")
    estimate = intervals.estimate_bounded_mean(1.0 * (np.arange(count) < successes))
    assert estimate[1:] == pytest.approx(tuple(expected))


@pytest.mark.parametrize("count", [5, 20, 80, 1000])
def test_exact_coverage_of_proportions_from_0_to_1(count):
    successes, rates = np.arange(count + 1)[:, None], np.linspace(0.0005, 0.9995, 1000)
    lows, highs = intervals.compute_wilson_bounds(successes / count, count)
    is_covered = (lows <= rates) & (rates <= highs)
    coverage = np.sum(stats.binom.pmf(successes, count, rates) * is_covered, 0)
    assert coverage.min() > 0.92
    assert 0.945 < coverage.mean() < 0.985


@pytest.mark.parametrize("rate", [0.5, 0.9, 0.98])
@pytest.mark.parametrize(("unit_count", "concentration"), [(4, 1), (12, 0.01), (40, 3)])
def test_proportion_covers_with_correlated_units_of_unequal_size(rate, unit_count, concentration):
    def sample_estimate(rng):
        units = np.repeat(np.arange(unit_count), rng.geometric(1 / 20, unit_count))
        rates = rng.beta(concentration * rate, concentration * (1 - rate), unit_count)
        return intervals.estimate_bounded_mean(1.0 * (rng.random(len(units)) < rates[units]), units)

    assert_covers(rate, sample_estimate)


def test_duplicates_do_not_narrow_interval():
    values = 1.0 * (np.arange(40) < 33)
    repeated = intervals.estimate_bounded_mean(np.repeat(values, 9), np.repeat(np.arange(40), 9))
    assert repeated == pytest.approx(intervals.estimate_bounded_mean(values))


def test_many_uncorrelated_groups_keep_interval_narrow():
    values, units = 1.0 * (np.random.default_rng(0).random(2000) < 0.8), np.arange(2000) // 10
    grouped, independent = (intervals.estimate_bounded_mean(values, u) for u in (units, None))
    assert grouped.high - grouped.low < 1.25 * (independent.high - independent.low)


@pytest.mark.parametrize(
    ("rates", "counts"),
    [((0.98, 0.98), (80, 400)), ((0.5, 0.5), (8, 8)), ((0.99, 0.7), (30, 15))],
)
def test_difference_of_proportions_covers(rates, counts):
    def sample_estimate(rng):
        samples = (1.0 * (rng.random(n) < rate) for rate, n in zip(rates, counts, strict=True))
        return intervals.estimate_difference(*map(intervals.estimate_bounded_mean, samples))

    assert_covers(rates[0] - rates[1], sample_estimate)


def test_difference_equals_newcombes_published_example():
    samples = (1.0 * (np.arange(count) < successes) for successes, count in ((56, 70), (48, 80)))
    estimate = intervals.estimate_difference(*map(intervals.estimate_bounded_mean, samples))
    assert estimate == pytest.approx((0.2, 0.0524, 0.3339), abs=1e-4)


@pytest.mark.parametrize(("unit_count", "size"), [(5, 30), (10, 1), (30, 1), (400, 1)])
def test_skewed_mean_covers(unit_count, size):
    units = np.repeat(np.arange(unit_count), size)

    def sample_estimate(rng):
        values = rng.exponential(size=unit_count)[units] + rng.exponential(0.2, len(units))
        return intervals.estimate_mean(values, units)

    assert_covers(1.2, sample_estimate, max_width=0.25 if unit_count == 400 else np.inf)


def test_mean_of_one_unit_has_no_interval():
    assert np.isnan(intervals.estimate_mean(np.arange(9.0), np.zeros(9, int))[1:]).all()


@pytest.mark.parametrize(
    ("accuracies", "size"),
    [([0.8] * 4, 10), ([0.9] * 100, 3), ([0.6, 0.99, 0.99, 0.99], 40), ([0.97] * 14, 20)],
    ids=["equal", "many_small", "one_worst", "near_1"],
)
def test_worst_group_accuracy_covers(accuracies, size):
    groups = np.repeat(np.arange(len(accuracies)), size)

    def sample_estimate(rng):
        rates = np.array(accuracies)[groups]
        predictions = sample_predictions(rng, groups % 2, rates, domains=groups // 2)
        return task.estimate_worst_group_accuracy(predictions)

    assert_covers(min(accuracies), sample_estimate)


def test_worst_group_of_smaller_sample_is_not_significantly_worse():
    def sample_worst_group(rng, count):
        indices = np.arange(count)
        predictions = sample_predictions(rng, indices % 2, 0.8, domains=indices // 2 % 10)
        return task.estimate_worst_group_accuracy(predictions)

    def sample_estimate(rng):
        return intervals.estimate_difference(*(sample_worst_group(rng, n) for n in (100, 2000)))

    assert_covers(0, sample_estimate)


@pytest.mark.parametrize("recalls", [(0.99, 0.5), (0.95, 0.95)])
def test_balanced_accuracy_covers_with_rare_class(recalls):
    labels = (np.arange(200) < 8).astype(int)

    def sample_estimate(rng):
        predictions = sample_predictions(rng, labels, np.array(recalls)[labels])
        return task.estimate_balanced_accuracy(predictions)

    assert_covers(np.mean(recalls), sample_estimate, max_width=0.4)


@pytest.mark.parametrize("separation", [0.5, 3.0])
@pytest.mark.parametrize(("positive_count", "count"), [(8, 100), (15, 30), (200, 400)])
@pytest.mark.parametrize("metric", ["auroc", "auprc"])
def test_ranking_metric_covers(metric, positive_count, count, separation):
    labels, prevalence = (np.arange(count) < positive_count).astype(int), positive_count / count
    recalls = np.linspace(0.00005, 0.99995, 10_000)
    false_positive_rates = special.ndtr(special.ndtri(recalls) - separation)
    precisions = 1 / (1 + false_positive_rates * (1 - prevalence) / (recalls * prevalence))
    expected = {"auroc": 1 - false_positive_rates.mean(), "auprc": precisions.mean()}[metric]

    def sample_estimate(rng):
        predictions = make_predictions(rng.normal(separation * labels), labels)
        return getattr(ranking, f"estimate_{metric}")(predictions)

    assert_covers(expected, sample_estimate, max_width=0.16 if count == 400 else np.inf)


@pytest.mark.parametrize(("count", "scale", "temperature"), [(40, 2, 1), (40, 60, 3), (600, 4, 2)])
@pytest.mark.parametrize("metric", ["ece", "brier"])
def test_calibration_metric_covers(metric, count, scale, temperature):
    population = scale * special.ndtri(np.linspace(0.50001, 0.99999, 20_000))
    confidence, accuracy = special.expit(population), special.expit(population / temperature)
    squared_errors = accuracy * (1 - confidence) ** 2 + (1 - accuracy) * confidence**2
    expected = {"ece": np.mean(confidence - accuracy), "brier": squared_errors.mean()}[metric]

    def sample_estimate(rng):
        logits = rng.normal(0, scale, count)
        labels = (rng.random(count) < special.expit(logits / temperature)).astype(int)
        return getattr(calibration, f"estimate_{metric}")(make_predictions(logits, labels))

    assert_covers(expected, sample_estimate, max_width=0.12 if count == 600 else np.inf)


def test_cosine_of_mean_covers_with_few_examples(monkeypatch):
    monkeypatch.setattr(bootstrap, "_MAX_RESAMPLES", 300)
    mean, expert = np.array([1.0, 0.5, -1.0]), np.array([1.0, 1.0, 0.0])

    def compute_cosine(means):
        return structure.scientific_consistency(means, expert)

    def sample_estimate(rng):
        return bootstrap.estimate_transformed_mean(
            rng.normal(mean, 1, (12, 3)), compute_cosine, rng
        )

    assert_covers(compute_cosine(mean), sample_estimate)
