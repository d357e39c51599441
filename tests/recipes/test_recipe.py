import json

import pytest
from monai.bundle import ConfigParser

from monai_semiseg.errors import UserError
from monai_semiseg.recipes.presets import get_preset
from monai_semiseg.recipes.recipe import Recipe, parse_recipe

SCDSEG = get_preset("scdseg_la").recipe
CONFIG_SYNTAX = [
    "$1 + 1",
    "@job",
    "%other.json::entry",
    {"_target_": "collections.Counter"},
    {"_disabled_": True},
    {"terms::ccs": 1},
    [1, ["$1 + 1"]],
    {"nested": {"_requires_": "value"}},
]


def dump_format_1(recipe):
    added_fields = {"format_version", "backbone", "reasons", "bundle_overrides"}
    return recipe.model_dump(mode="json", exclude=added_fields)


@pytest.mark.parametrize(("preset", "backbone"), [("scdseg_la", "vnet"), ("lrgcf_acdc", None)])
def test_format_1_recipe_migrates(preset, backbone):
    expected = get_preset(preset).recipe
    content = dump_format_1(expected)
    actual = parse_recipe(content, "run.json")
    assert (actual.format_version, actual.backbone) == (2, backbone)
    assert actual == expected
    assert content == dump_format_1(expected)


@pytest.mark.parametrize("version", [3, 0, "2", None])
def test_unknown_format_version_is_rejected(version):
    with pytest.raises(UserError, match=r"(?s)run\.json.*format_version is .*reads versions 1 to 2"):
        parse_recipe(SCDSEG.model_dump() | {"format_version": version}, "run.json")


@pytest.mark.parametrize("value", CONFIG_SYNTAX, ids=str)
def test_config_syntax_is_rejected_in_overrides_and_stored_recipes(value):
    for key in ("network.fusion", "terms.ccs.form"):
        with pytest.raises(UserError, match="MONAI config syntax"):
            SCDSEG.with_overrides({key: value})
    for field in (
        {"views": {"side": value}},
        {"network": {"fold": value}},
        {"terms": {"ccs": {"form": value}}},
    ):
        with pytest.raises(UserError, match="MONAI config syntax"):
            parse_recipe(dump_format_1(SCDSEG) | field, "run.json")


@pytest.mark.parametrize(
    "field",
    [
        {"network": {"_target_": "collections.Counter"}},
        {"terms": {"_target_": {}}},
        {"method": "$1"},
        {"backbone": "@job"},
        {"ablation": "%other.json"},
        {"reasons": {"patch": "$import json"}},
        {"reasons": {"_target_": "collections.Counter"}},
        {"bundle_overrides": {"network_def": "$1 + 1"}},
    ],
    ids=str,
)
def test_config_syntax_is_rejected_in_every_text_field(field):
    with pytest.raises(UserError, match="MONAI config syntax"):
        parse_recipe(SCDSEG.model_dump() | field, "run.json")


def test_bundle_overrides_round_trip_and_are_inert_in_a_config():
    overrides = {"network_def": {"_target_": "collections.Counter"}, "terms::ccs::weight": "$1 + 1"}
    stored = json.loads(SCDSEG.with_bundle_overrides(overrides).model_dump_json())
    assert Recipe.model_validate(stored).get_bundle_overrides() == overrides
    parsed = ConfigParser({"texts": list(stored["bundle_overrides"].values())}).get_parsed_content("texts")
    assert [json.loads(text) for text in parsed] == list(overrides.values())


def test_override_replaces_the_reasons_of_its_keys_only():
    recipe = SCDSEG.with_reasons(
        {"patch": "A.", "network.fold": "B.", "network.widths": "C.", "phases.0": "D."}
    )
    recipe = recipe.with_overrides({"network": {"fold": 2}, "phases": [{"labeled": 1}]}, "Set with --set.")
    assert recipe.format_reasons() == [
        "patch: A.",
        "phases: Set with --set.",
        "network.widths: C.",
        "network: Set with --set.",
    ]


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("backbone", "dynunet", "with --backbone"),
        ("method", "cps", "with --method"),
        ("reasons", {}, "no setting 'reasons'"),
        ("bundle_overrides", {}, "no setting 'bundle_overrides'"),
        ("lr", 0.1, "Did you mean optimizer.lr"),
        ("terms.ccs.weight", float("nan"), "not a finite number"),
    ],
)
def test_invalid_override_is_rejected(key, value, message):
    with pytest.raises(UserError, match=message):
        SCDSEG.with_overrides({key: value})
