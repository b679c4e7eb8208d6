from dataclasses import dataclass, field
from pathlib import Path

import pytest

from cmst_utils import FitData
from cmst_utils.jobs.job import Job
from cmst_utils.params.detector import DetectorSettings
from cmst_utils.structures.frames import FrameSet
from cmst_utils.study.grid import create_trials


class ExtendedSettings(DetectorSettings):
    dropout: float = 0.0


@dataclass(frozen=True)
class ExtendedFitData(FitData):
    depth: FrameSet = field(default_factory=FrameSet)


def compute_key(**arguments):
    return Job("detector", "", print, arguments, Path()).key


def test_new_setting_changes_the_key_only_if_it_is_not_at_its_default():
    expected = compute_key(settings=DetectorSettings())
    assert compute_key(settings=ExtendedSettings()) == expected
    assert compute_key(settings=ExtendedSettings(dropout=0)) == expected
    assert compute_key(settings=ExtendedSettings(dropout=0.1)) != expected
    assert compute_key(settings=ExtendedSettings(mosaic=0.3)) != expected


def test_new_fit_data_field_changes_the_key_only_if_it_is_set():
    expected = compute_key(data=FitData())
    assert compute_key(data=ExtendedFitData()) == expected
    assert compute_key(data=ExtendedFitData(depth=FrameSet((), ("car",)))) != expected


def test_changed_default_of_a_released_setting_changes_the_key():
    class ChangedSettings(DetectorSettings):
        mosaic: float = 0.3

    assert compute_key(settings=ChangedSettings()) != compute_key(settings=DetectorSettings())


@pytest.mark.parametrize(
    ("overrides", "is_same_key"),
    [
        ({"epochs": 3, "steps": 2}, True),
        ({"object_size": 40}, True),  # frame_size is fixed
        ({"photo_size": 320}, True),  # the method mixes in no color images
        ({"mosaic": 0.1}, False),
    ],
)
def test_only_settings_that_affect_training_change_its_key(overrides, is_same_key, open_study):
    keys = [
        create_trials(open_study(methods="none", detector={"steps": 2, **values}))[0].train.key
        for values in ({}, overrides)
    ]
    assert (keys[0] == keys[1]) == is_same_key
