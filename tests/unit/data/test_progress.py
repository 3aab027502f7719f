import itertools
import logging

import pytest

from keras_disent.data import progress


@pytest.mark.parametrize(
    ("seconds_per_item", "expected"),
    [
        (1, []),
        (
            4,
            [
                "Decoding: batch 3 of 7, 00:12 elapsed, about 00:16 remaining",
                "Decoding: batch 6 of 7, 00:24 elapsed, about 00:04 remaining",
                "Decoding: batch 7 of 7, 00:28 elapsed",
            ],
        ),
    ],
)
def test_only_a_long_stage_is_logged_to_a_pipe(monkeypatch, caplog, capsys, seconds_per_item, expected):
    monkeypatch.setattr(progress, "monotonic", itertools.count(0, seconds_per_item).__next__)
    with caplog.at_level(logging.INFO, "keras_disent"):
        assert list(progress.show_progress(range(7), "Decoding", unit="batch")) == list(range(7))
    assert caplog.messages == expected
