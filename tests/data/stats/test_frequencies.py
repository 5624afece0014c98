import numpy as np
import pytest

from ltss_data.datasets.benchmarks import load_benchmark
from ltss_data.stats.frequencies import class_repeat_factors, queries_per_class, tail_threshold


def test_equation_three_by_hand():
    frequencies = np.array([0.64, 0.04, 0.03, 0.01, 0.0025, 0])  # √(t/p) = 1/4, 1, 1.15, 2, 4
    assert queries_per_class(frequencies, 0.04).tolist() == [2, 2, 3, 4, 8, 1]
    assert queries_per_class(frequencies, 0.04, rule="release").tolist() == [1, 2, 3, 4, 8, 1]
    assert queries_per_class(frequencies, 0, s=3).tolist() == [3, 3, 3, 3, 3, 1]
    assert queries_per_class(np.array([7 / 604]), 63 / 604).tolist() == [6]


def test_the_default_threshold():
    assert tail_threshold(np.array([0.9, 0.2])) == 0.2  # two classes leave no common group
    assert tail_threshold(np.array([0, 0, 0, 0.1, 0.2, 0.3, 0.4])) == 0.2
    for name, published in (("ade20k-full", 0.00055), ("coco-stuff-lt", 0.0032), ("mhp-v2-lt", 0.0062)):
        benchmark = load_benchmark(name)
        assert tail_threshold(np.array(benchmark.image_counts) / benchmark.images) == pytest.approx(published, rel=0.02)


@pytest.mark.parametrize(
    ("name", "repeated", "most"), [("ade20k-full", 207, 2.77), ("coco-stuff-lt", 35, 4.94), ("mhp-v2-lt", 4, 2.88)]
)
def test_rfs_at_the_released_thresholds(name, repeated, most):
    benchmark = load_benchmark(name)
    factors = class_repeat_factors(np.array(benchmark.image_counts) / benchmark.images, benchmark.training["rfs"]["t"])
    assert ((factors > 1).sum(), factors.max()) == (repeated, pytest.approx(most, abs=0.005))
