"""The table of settings agrees with `Job`, and its rules are followed."""

import inspect

import pytest

import overhand
from overhand_core.settings import SETTINGS, Settings, checked


def test_every_setting_of_a_job_has_a_row():
    names = [name for name in inspect.get_annotations(overhand.Job) if not name.startswith("_")]
    assert names == list(SETTINGS)


@pytest.mark.parametrize("name", Settings.__struct_fields__)
def test_the_struct_has_the_defaults_of_a_job(name):
    assert getattr(Settings(), name) == checked(name, getattr(overhand.Job, name))


def test_rules_that_go_by_the_struct_are_only_for_its_fields():
    for name, setting in SETTINGS.items():
        if setting.must_match_to_fuse or setting.refusal_on_spark:
            assert name in Settings.__struct_fields__


@pytest.mark.parametrize("combine", [lambda a, b: a.join(b, None), lambda a, b: a.union(b)])
@pytest.mark.parametrize("is_on_the_left", [True, False])
def test_both_sides_keep_their_requirements(combine, is_on_the_left):
    with overhand.Client("inline") as client:
        met = client.from_items([1]).with_settings(requirements=["pytest"])
        unmet = client.from_items([1]).with_settings(requirements=["pytest<1"])
        with pytest.raises(overhand.UsageError, match="pytest<1 is wanted"):
            list(combine(unmet, met) if is_on_the_left else combine(met, unmet))
