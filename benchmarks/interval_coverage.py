"""How often the 95% intervals hold the true score, on simulated splits whose answer is known."""

import numpy as np

from ltss_data.scoring.confusion import Confusion
from ltss_data.scoring.metrics import Tallies, interval

IMAGES, CLASSES = 200, 10
RECALLS = np.linspace(0.3, 0.7, CLASSES)
GAIN = 0.1  # the second model finds on average this share of what the first misses


def coverage(images_per_class, trials=400, resamples=1000):
    """Of a group's mIoU, and of its paired difference between two models.

    Object sizes are log-normal. Each object's recall is Beta-distributed, and what is missed goes to a background
    class. So a class's true IoU is its mean recall.
    """
    rng = np.random.default_rng(images_per_class)
    group = np.arange(CLASSES)
    answers = 100 * RECALLS.mean(), 100 * GAIN * (1 - RECALLS.mean())
    hits = np.zeros(2)
    for _ in range(trials):
        sizes = (rng.random((IMAGES, CLASSES)) < images_per_class / IMAGES) * rng.lognormal(9, 0.7, (IMAGES, CLASSES))
        recalls = rng.beta(2 * RECALLS, 2 * (1 - RECALLS), sizes.shape)
        gains = rng.uniform(0, 2 * GAIN, sizes.shape)
        first = _tallies(sizes, recalls, resamples).miou(group)
        second = _tallies(sizes, recalls + gains * (1 - recalls), resamples).miou(group)
        intervals = interval(first), interval(second - first)
        hits += [low <= answer <= high for answer, (low, high) in zip(answers, intervals)]
    return hits / trials


def _tallies(sizes, recalls, resamples):
    labels = np.tile(np.arange(CLASSES), 2)
    predicted = np.append(np.arange(CLASSES), np.full(CLASSES, CLASSES))
    confusion = Confusion(CLASSES + 1)
    for image, pixels in enumerate(np.hstack([sizes * recalls, sizes * (1 - recalls)]).round().astype(int)):
        confusion.add(f"{image:04}", np.stack([labels, predicted, pixels], axis=1)[pixels > 0])
    return Tallies.of(confusion, resamples)


if __name__ == "__main__":
    print("| Images per class | Group mIoU | Paired difference |\n| ---: | ---: | ---: |")
    for count in (1, 2, 5, 10, 20, 50):
        print(f"| {count} | " + " | ".join(f"{share:.0%}" for share in coverage(count)) + " |")
