"""The recipe: the validated, versioned settings that a run stores and is rebuilt from."""

import difflib
import json
import math
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from monai_semiseg.errors import UserError, format_validation_error
from monai_semiseg.recipes.migration import FORMAT_VERSION, migrate_recipe

Fraction = Annotated[float, Field(ge=0, le=1)]
Arguments = dict[str, Any]
"""Keyword arguments of a constructor, as JSON values. The constructor validates them."""

_CONFIG_PREFIXES = ("$", "@", "%")
"""A MONAI config reads a string with one of these prefixes as an expression, a reference or a macro."""
_OPTION_FIELDS = ("method", "backbone")
"""Fields that the option of the same name selects, because the other settings depend on them."""
_RECORD_FIELDS = ("format_version", "reasons", "bundle_overrides")
"""Fields that describe the recipe and are not settings."""


class Settings(BaseModel):
    """An immutable group of settings that rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class TrainingDuration(Settings):
    """The length of a run, in ``minutes`` or ``steps``, and its seed."""

    minutes: PositiveFloat | None = None
    steps: PositiveInt | None = None
    seed: NonNegativeInt = 0


class TargetGrid(Settings):
    """A target ``spacing`` in mm, or a ``size`` for the first two axes. With neither, no resampling."""

    spacing: tuple[PositiveFloat | None, PositiveFloat | None, PositiveFloat | None] | None = None
    size: tuple[PositiveInt, PositiveInt] | None = None


class Intensity(Settings):
    """Intensity normalization: a CT ``window``, or else a z-score per scan and channel."""

    window: tuple[float, float] | None = None
    skip_background: bool = False


class Phase(Settings):
    """From ``start``, a fraction of the budget: the patches per batch, and their downsampling factor."""

    start: Annotated[float, Field(ge=0, lt=1)] = 0.0
    labeled: PositiveInt = 2
    unlabeled: NonNegativeInt = 0
    coarsen: PositiveFloat = 1.0


class Augment(Settings):
    """The arguments of ``RandAffinePatchd``, and the ``intensity`` strength of ``RandIntensityBatch``."""

    foreground: float = 0.0
    prob: float = 1.0
    rotate: float = 0.0
    spin: float = 0.0
    scale: float = 0.0
    mirror_axes: tuple[Literal[0, 1, 2], ...] = ()
    overhang: float = 0.0
    elastic: float = 0.0
    intensity: float = 0.0


class Optimizer(Settings):
    """The optimizer, its learning rate schedule and the ``ema`` decay. AdamW ignores ``momentum``."""

    name: Literal["adamw", "muon", "sgd"] = "muon"
    lr: PositiveFloat = 5e-3
    encoder_lr: PositiveFloat | None = None
    """The learning rate of a pretrained transformer's last block. ``None`` trains it like the rest."""
    momentum: NonNegativeFloat = 0.9
    weight_decay: NonNegativeFloat = 0.01
    warmup: float = 0.015
    warmup_shape: Literal["gaussian", "linear"] = "linear"
    power: float = 0.9
    ema: float = 0.98


class Inference(Settings):
    """The sliding window ``stride``, the test-time augmentations and post-processing (``cleanup``)."""

    stride: tuple[PositiveInt, ...] | None = None
    turns: bool = False
    shifts: bool = False
    zooms: bool = False
    mirror_axes: tuple[Literal[0, 1, 2], ...] = ()
    cleanup: bool = True


class Recipe(Settings):
    """Everything that determines a model, apart from its data, duration and seed.

    A recipe holds plain data only, so a config built from it contains no code that came from the recipe.
    Validation migrates recipes of earlier format versions.
    """

    format_version: int = FORMAT_VERSION
    method: str
    backbone: str | None
    """``None`` for a method that has its own network. ``network`` holds the arguments in both cases."""
    ablation: str | None = None
    patch: Annotated[tuple[PositiveInt, ...], Field(min_length=2, max_length=3)]
    grid: TargetGrid = TargetGrid()
    intensity: Intensity = Intensity()
    phases: Annotated[tuple[Phase, ...], Field(min_length=1)] = (Phase(),)
    augment: Augment = Augment()
    views: Arguments = {}
    """The arguments of the method's batch transform."""
    network: Arguments = {}
    terms: dict[str, Arguments] = {}
    """The arguments of each loss handler, by loss name."""
    optimizer: Optimizer = Optimizer()
    inference: Inference = Inference()
    precision: Literal["auto", "float32"] = "auto"
    reasons: dict[str, str] = {}
    """Why a setting has its value, by dotted key."""
    bundle_overrides: dict[str, str] = {}
    """Overridden config entries that no setting represents, by config id, as JSON text."""

    @property
    def spatial_dims(self) -> int:
        return len(self.patch)

    @model_validator(mode="before")
    @classmethod
    def _migrate_content(cls, content: Any) -> Any:
        return migrate_recipe(content) if isinstance(content, dict) else content

    @field_validator("method", "backbone", "ablation", "views", "network", "terms")
    @classmethod
    def _validate_arguments(cls, value: Any) -> Any:
        _validate_plain_data(value)
        return value

    @field_validator("reasons", "bundle_overrides")
    @classmethod
    def _validate_texts(cls, texts: dict[str, str]) -> dict[str, str]:
        for key, text in texts.items():
            if _is_reserved_key(key):
                raise ValueError(f"the key {key!r} is MONAI config syntax, which a recipe cannot hold")
            _validate_plain_data(text)
        return texts

    @field_validator("bundle_overrides")
    @classmethod
    def _validate_json_texts(cls, texts: dict[str, str]) -> dict[str, str]:
        for text in texts.values():
            json.loads(text)
        return texts

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        stride = self.inference.stride or self.patch
        if len(stride) != len(self.patch) or any(s > p for s, p in zip(stride, self.patch, strict=True)):
            raise ValueError(f"inference.stride {list(stride)} must fit within the patch, {list(self.patch)}")
        for key, axes in (("augment", self.augment.mirror_axes), ("inference", self.inference.mirror_axes)):
            if any(axis >= self.spatial_dims for axis in axes):
                raise ValueError(
                    f"{key}.mirror_axes names an axis that the 2D patch {list(self.patch)} lacks"
                )
        if self.intensity.window and self.intensity.window[0] >= self.intensity.window[1]:
            raise ValueError(f"intensity.window must be [low, high], not {list(self.intensity.window)}")
        return self

    def with_overrides(self, settings: Mapping[str, Any], reason: str | None = None) -> Self:
        """Return a copy with each dotted key, such as ``optimizer.lr`` or ``phases.0.labeled``, set.

        Args:
            settings: the new values. A dict is merged into the dict at its key.
            reason: stored for each key, in place of the reasons for that key and the keys below it.
        """
        content = self.model_dump(mode="json", exclude={*_OPTION_FIELDS, *_RECORD_FIELDS})
        reasons = dict(self.reasons)
        for key, value in settings.items():
            if key in _OPTION_FIELDS:
                raise UserError(f"Choose the {key} with --{key}, not with --set.")
            entries = {name: (container, index) for name, container, index in _iter_entries(content)}
            if key not in entries:
                hint = suggest_close_matches(key, list(entries))
                raise UserError(f"There is no setting {key!r} for {self.method}. {hint}")
            container, index = entries[key]
            is_merged = isinstance(value, dict) and isinstance(container[index], dict)
            container[index] = container[index] | value if is_merged else value
            if reason:
                replaced = tuple(f"{key}.{child}." for child in value) if is_merged else (f"{key}.",)
                reasons = {
                    name: text for name, text in reasons.items() if not f"{name}.".startswith(replaced)
                }
                reasons[key] = reason
        return self._replace_fields(content | {"reasons": reasons})

    def with_reasons(self, reasons: Mapping[str, str]) -> Self:
        """Return a copy that also stores ``reasons``, by dotted key."""
        return self._replace_fields({"reasons": self.reasons | dict(reasons)})

    def with_bundle_overrides(self, overrides: Mapping[str, Any]) -> Self:
        """Return a copy that also records ``overrides``: config entries by id, which may hold config code."""
        encoded = {config_id: json.dumps(entry) for config_id, entry in overrides.items()}
        return self._replace_fields({"bundle_overrides": self.bundle_overrides | encoded})

    def get_bundle_overrides(self) -> dict[str, Any]:
        """Return the recorded config entries. They are untrusted: parsing them as a config can run code."""
        return {config_id: json.loads(text) for config_id, text in self.bundle_overrides.items()}

    def format_reasons(self) -> list[str]:
        """Return one ``key: reason`` line for each reason, in the order of the recipe's fields."""
        positions = {name: position for position, name in enumerate(type(self).model_fields)}
        keys = sorted(self.reasons, key=lambda key: positions.get(key.partition(".")[0], len(positions)))
        return [f"{key}: {self.reasons[key]}" for key in keys]

    def _replace_fields(self, fields: Mapping[str, Any]) -> Self:
        try:
            return self.model_validate(self.model_dump(mode="json") | dict(fields))
        except ValidationError as error:
            raise UserError(f"A setting is not valid:\n{format_validation_error(error)}") from None


def parse_recipe(content: Any, source: object) -> Recipe:
    """Validate and migrate a stored recipe. An error names ``source``, the file that it was read from."""
    try:
        return Recipe.model_validate(content)
    except ValidationError as error:
        raise UserError(
            f"The recipe in {source} is not valid:\n{format_validation_error(error)}\n"
            "Restore the file, or upgrade monai-semiseg if a later release wrote it."
        ) from None


def _is_reserved_key(key: str) -> bool:
    """Return whether ``key`` has the form of ``_target_``, ``_disabled_`` and MONAI's other directives."""
    return key.startswith("_")


def _validate_plain_data(value: Any) -> None:
    """Raise ``ValueError`` unless ``value`` is JSON data that a MONAI config parser leaves unchanged."""
    match value:
        case str() if value.startswith(_CONFIG_PREFIXES):
            raise ValueError(
                f"{value!r} starts with {value[0]}, which is MONAI config syntax; a setting must be a plain "
                "value (prefix a file name with ./)"
            )
        case float() if not math.isfinite(value):
            raise ValueError(f"{value} is not a finite number")
        case None | str() | int() | float():
            pass
        case list() | tuple():
            for item in value:
                _validate_plain_data(item)
        case dict():
            for key, item in value.items():
                # A key with "::", "#" or "+" would address or extend another config entry.
                if not (isinstance(key, str) and key.isidentifier()) or _is_reserved_key(key):
                    raise ValueError(
                        f"the key {key!r} is not an argument name; a recipe cannot hold MONAI config syntax"
                    )
                _validate_plain_data(item)
        case _:
            raise ValueError(f"a value of type {type(value).__name__} is not JSON data")


def _iter_entries(container: Any, prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Yield each dotted key of nested dicts and lists, with its container and its index in the container."""
    if not isinstance(container, dict | list):
        return
    for index in container if isinstance(container, dict) else range(len(container)):
        yield f"{prefix}{index}", container, index
        yield from _iter_entries(container[index], f"{prefix}{index}.")


def suggest_close_matches(name: str, valid_names: list[str]) -> str:
    """Return a sentence that suggests the ``valid_names`` closest to ``name``, or lists the choices."""
    matches = [valid for valid in valid_names if valid.endswith(f".{name}")]
    matches = matches or difflib.get_close_matches(name, valid_names, 2)
    if matches:
        return f"Did you mean {' or '.join(matches)}?"
    return f"Choose from: {', '.join(valid for valid in valid_names if '.' not in valid)}."
