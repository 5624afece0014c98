from itertools import islice

import numpy as np
import pytest

from helpers import counts_of
from ltss_train.data.samplers import image_stream
from ltss_train.methods.cas import ClassAwareSampler
from ltss_train.methods.rfs import RepeatFactorSampling


def test_samplers_by_hand():
    counts = counts_of([0], [0], [0, 1], [], classes=3)
    rfs, cas = RepeatFactorSampling(t=0.5625).sampler(counts), ClassAwareSampler(counts)
    assert rfs.factors.tolist() == [1, 1, 1.5, 1]
    for sampler, expected in ((rfs, [2 / 9, 2 / 9, 3 / 9, 2 / 9]), (cas, [1 / 6, 1 / 6, 4 / 6, 0])):
        drawn = list(islice(image_stream(sampler, 0), 6000))
        assert np.bincount(drawn, minlength=4) / 6000 == pytest.approx(expected, abs=0.02)
        assert sampler.shares() == pytest.approx(expected)
        assert list(islice(image_stream(sampler, 0, 101), 20)) == drawn[101:121]
