"""The rule behind ``--method auto``: whether the unlabeled cases are used, and why."""

from monai_semiseg.dataset import Dataset
from monai_semiseg.dataset.fingerprint import MAX_CENTROID_SPREAD, find_variable_location_classes
from monai_semiseg.recipes.backbones.pretrained import DINOv2Backbone
from monai_semiseg.recipes.budget import Choice
from monai_semiseg.recipes.methods import LRGCF, Method, SelfTraining, Supervised, get_method

AUTO = "auto"
_MIN_CORE_MINUTES = 5.0
_MIN_CORE_MINUTES_PER_LABELED_CASE = 0.8
"""With a smaller budget, further steps on the labeled cases improve the model more than pseudo-labels."""
_MIN_TRANSFORMER_CORE_MINUTES = 10.0


def choose_method(
    dataset: Dataset, name: str, core_minutes: float, backbone: str | None = None
) -> Choice[Method]:
    """Return the method called ``name`` or, for ``auto``, the best for the data, budget and ``backbone``."""
    if name != AUTO:
        method = get_method(name)
        return Choice(method, f"'{name}' was requested. {describe_unlabeled_use(dataset, method)}")
    if backbone == DINOv2Backbone.name and dataset.unlabeled:
        return _choose_transformer_method(dataset, core_minutes)
    if obstacle := _find_self_training_obstacle(dataset, core_minutes):
        hint = f" Pass --method {SelfTraining.name} to use the unlabeled cases." if dataset.unlabeled else ""
        return Choice(get_method(Supervised.name), f"auto selected '{Supervised.name}': {obstacle}.{hint}")
    return Choice(
        get_method(SelfTraining.name),
        f"auto selected '{SelfTraining.name}', which uses the {len(dataset.unlabeled)} unlabeled cases: "
        f"the budget is {core_minutes:.3g} core-minutes (minimum {_get_min_core_minutes(dataset):.3g}), "
        "and no class has a variable location.",
    )


def describe_unlabeled_use(dataset: Dataset, method: Method) -> str:
    """Return a sentence that says whether ``method`` uses the unlabeled cases of ``dataset``."""
    if not dataset.unlabeled:
        return "The dataset has no unlabeled cases."
    verb = "uses" if method.uses_unlabeled else "does not use"
    return f"It {verb} the {len(dataset.unlabeled)} unlabeled cases."


def _choose_transformer_method(dataset: Dataset, core_minutes: float) -> Choice[Method]:
    budget = f"the budget is {core_minutes:.3g} core-minutes"
    if core_minutes < _MIN_TRANSFORMER_CORE_MINUTES:
        return Choice(
            get_method(Supervised.name),
            f"auto selected '{Supervised.name}': {budget}, and a transformer needs "
            f"{_MIN_TRANSFORMER_CORE_MINUTES:g} to learn from unlabeled cases. "
            f"Pass --method {LRGCF.name} to use them.",
        )
    return Choice(
        get_method(LRGCF.name),
        f"auto selected '{LRGCF.name}', which uses the {len(dataset.unlabeled)} unlabeled cases: "
        f"{budget} (minimum {_MIN_TRANSFORMER_CORE_MINUTES:g}), and the encoder is a pretrained transformer.",
    )


def _get_min_core_minutes(dataset: Dataset) -> float:
    return max(_MIN_CORE_MINUTES, _MIN_CORE_MINUTES_PER_LABELED_CASE * len(dataset.training))


def _find_self_training_obstacle(dataset: Dataset, core_minutes: float) -> str | None:
    """Return why self-training is not expected to help, or ``None`` if it is."""
    if not dataset.unlabeled:
        return "the dataset has no unlabeled cases"
    if core_minutes < (min_core_minutes := _get_min_core_minutes(dataset)):
        return (
            f"the budget is {core_minutes:.3g} core-minutes, and pseudo-labels need {min_core_minutes:.3g} "
            f"to help with {len(dataset.training)} labeled cases"
        )
    if len({case.patient for case in dataset.training}) < 2:
        return "one labeled patient cannot show whether a class has a variable location, as a lesion has"
    for class_name, spread in find_variable_location_classes(dataset).items():
        return (
            f"the centroid of class {class_name!r} has a standard deviation of {spread:.2f} of the image "
            f"size (threshold {MAX_CENTROID_SPREAD}), so pseudo-labels are unreliable"
        )
    return None
