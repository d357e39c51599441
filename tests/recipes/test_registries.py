import subprocess
import sys

import pytest
import torch
from monai.bundle import ConfigParser
from monai.networks import nets

from monai_semiseg.errors import UserError
from monai_semiseg.recipes import backbones, methods
from monai_semiseg.recipes.backbones import get_backbone, list_backbones
from monai_semiseg.recipes.methods import get_method, list_methods, register_method
from monai_semiseg.recipes.planner import can_fine_tune, plan_fine_tuning, plan_recipe
from tests.cases import make_dataset

PLUGIN_SOURCE = """
from monai.networks.nets import UNet

from monai_semiseg.recipes.backbones import Backbone, FeatureMap
from monai_semiseg.recipes.budget import Choice
from monai_semiseg.recipes.methods import SemiSupervisedMethod, register_method


class UNetBackbone(Backbone):
    name = "unet"
    network_class = UNet
    cost = 1.5
    spatial_dims = (2,)

    def plan_network(self, fingerprint, budget):
        return Choice({"channels": [16, 32, 64], "strides": [2, 2]}, "A small U-Net.")

    def get_size_divisor(self, network):
        return 28

    def list_feature_maps(self, network):
        return [FeatureMap("model.1.submodule.1.submodule", network["channels"][-1], 4)]

    def adapt_recipe(self, recipe, fingerprint, budget):
        return recipe.with_overrides({"optimizer.lr": 1e-3}, "The U-Net diverges at higher rates.")


@register_method
class Consistency(SemiSupervisedMethod):
    name = "consistency"
    loss_name = "teacher"
    loss_handler = "handlers.MeanTeacherLoss"
    loss_dependencies = {"teacher": "@average"}
"""
ENTRY_POINTS = """
[monai_semiseg.backbones]
unet = example_plugin:UNetBackbone
[monai_semiseg.methods]
consistency = example_plugin:Consistency
missing-module = absent_module:Method
wrong-class = example_plugin:UNetBackbone
wrong-name = example_plugin:Consistency
supervised = absent_module:Method
"""


@pytest.fixture
def plugin_dir(tmp_path, monkeypatch):
    """An installed package with working and broken entry points."""
    metadata_dir = tmp_path / "example_plugin-1.0.dist-info"
    metadata_dir.mkdir()
    (metadata_dir / "METADATA").write_text("Metadata-Version: 2.1\nName: example-plugin\nVersion: 1.0\n")
    (metadata_dir / "entry_points.txt").write_text(ENTRY_POINTS)
    (tmp_path / "example_plugin.py").write_text(PLUGIN_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    for registry in (methods._registry, backbones._registry):
        monkeypatch.setattr(registry, "_instances", dict(registry._instances))
    yield tmp_path
    sys.modules.pop("example_plugin", None)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return make_dataset(tmp_path_factory.mktemp("registries") / "data")


def build_network(recipe):
    entry = get_method(recipe.method).build_components(recipe).network
    config = {"patch": list(recipe.patch), "network": {"in_channels": 1, "out_channels": 2} | entry}
    return ConfigParser(config).get_parsed_content("network")


def test_listing_names_imports_neither_torch_nor_a_plugin(plugin_dir):
    script = (
        f"import sys; sys.path.append({str(plugin_dir)!r})\n"
        "from monai_semiseg.recipes.backbones import list_backbones\n"
        "from monai_semiseg.recipes.methods import list_methods\n"
        "print(*list_backbones(), 'consistency' in list_methods(), end=' ')\n"
        "print({'torch', 'example_plugin'} & {*sys.modules})"
    )
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert output.strip() == "dinov2 dynunet resnet18 resnet50 segresnet swinunetr unet vnet True set()"


def test_plugin_backbone_decides_dims_divisor_and_learning_rate(plugin_dir, dataset):
    recipe = plan_recipe(dataset, get_method("consistency"), 10, backbone="unet")
    assert (recipe.method, recipe.backbone, recipe.patch) == ("consistency", "unet", (56, 56))
    assert recipe.optimizer.lr == 1e-3
    assert recipe.reasons["optimizer.lr"] == "The U-Net diverges at higher rates."
    assert isinstance(build_network(recipe), nets.UNet)
    with pytest.raises(UserError, match="ua-mt needs dropout, which the backbone unet"):
        plan_recipe(dataset, get_method("ua-mt"), 10, backbone="unet")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("missing-module", "No module named 'absent_module'"),
        ("wrong-class", "not a subclass of Method"),
        ("wrong-name", "is 'consistency'"),
    ],
)
def test_broken_plugin_is_named_and_other_methods_work(plugin_dir, name, cause):
    with pytest.raises(UserError, match=rf"(?s)'{name}'.*{cause}.*example-plugin"):
        get_method(name)
    assert name in list_methods()
    assert [get_method(other).name for other in ("consistency", "supervised")] == [
        "consistency",
        "supervised",
    ]


def test_unknown_and_duplicate_names_are_rejected():
    with pytest.raises(UserError, match=r"no backbone 'unet'\. Choose from: dinov2, dynunet, "):
        get_backbone("unet")
    with pytest.raises(ValueError, match="'supervised' is already registered"):
        register_method(type("Duplicate", (methods.SingleNetworkMethod,), {"name": "supervised"}))


@pytest.mark.parametrize("method", ["scdseg", "lrgcf", "cps"])
def test_method_with_its_own_architecture_rejects_a_backbone(dataset, method):
    with pytest.raises(UserError, match=rf"{method} has its own network.*not --backbone segresnet"):
        plan_recipe(dataset, get_method(method), 10, backbone="segresnet")


@pytest.mark.parametrize("core_minutes", [10, 100_000])
@pytest.mark.parametrize("backbone", list_backbones())
def test_backbone_states_its_feature_maps_and_has_dropout(dataset, backbone, core_minutes):
    recipe = plan_recipe(dataset, get_method("ua-mt"), core_minutes, backbone=backbone)
    feature_maps, actual_shapes = get_backbone(backbone).list_feature_maps(recipe.network), {}
    network = build_network(recipe).to("meta")
    for feature_map in feature_maps:
        network.get_submodule(feature_map.module).register_forward_hook(
            lambda _, __, output, key=feature_map: actual_shapes.update({key: output.shape[1:]})
        )
    assert network(torch.empty(2, 1, *recipe.patch, device="meta")).shape == (2, 2, *recipe.patch)
    assert actual_shapes == {
        feature_map: (feature_map.channels, *(size // feature_map.stride for size in recipe.patch))
        for feature_map in feature_maps
    }
    assert 0.2 in [getattr(layer, "p", None) for layer in network.modules()]


def test_weights_load_into_the_monai_class(dataset):
    recipe = plan_recipe(dataset, get_method("supervised"), 10, backbone="segresnet")
    network, image = build_network(recipe).eval(), torch.randn(1, 1, 8, 8, 8)
    reference = nets.SegResNet(blocks_down=(1, 2, 2, 2), norm="batch", upsample_mode="deconv").eval()
    reference.load_state_dict(network.state_dict())
    torch.testing.assert_close(network(image), reference(image))


def test_fine_tuning_keeps_the_backbone(dataset):
    earlier = plan_recipe(dataset, get_method("supervised"), 10, backbone="dynunet")
    recipe = plan_fine_tuning(dataset, earlier, "auto", 20)
    assert (recipe.method, recipe.backbone, recipe.network) == ("self-training", "dynunet", earlier.network)
    assert [can_fine_tune(earlier, method) for method in ("bcp", "scdseg", "lrgcf")] == [True, False, False]
    with pytest.raises(UserError, match="backbone dynunet, not --backbone vnet"):
        plan_fine_tuning(dataset, earlier, "auto", 20, backbone="vnet")
    with pytest.raises(UserError, match="cannot initialize --method scdseg"):
        plan_fine_tuning(dataset, earlier, "scdseg", 20)
