"""Instantiating the components of a config in memory, with a user's mistakes as plain errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from monai.bundle import ConfigParser
from pydantic import ValidationError

from monai_semiseg.bundle.config_tree import apply_overrides
from monai_semiseg.bundle.prediction_configs import Config
from monai_semiseg.errors import UserError, format_validation_error, get_root_cause


def create_parser(config: Config, **instances: Any) -> ConfigParser:
    """Return a parser of a copy of ``config``, in which ``instances`` replace top-level entries."""
    return ConfigParser(apply_overrides(config, {}) | instances)


def instantiate_entry(parser: ConfigParser, config_id: str) -> Any:
    """Return the object at ``config_id``. An argument that a component rejects is a :class:`UserError`."""
    try:
        return parser.get_parsed_content(config_id)
    except (ModuleNotFoundError, RuntimeError, ValueError) as error:
        cause = get_root_cause(error)
        if isinstance(cause, ValidationError):
            component = cause.title.removesuffix(".__init__")
            raise UserError(
                f"A setting of {component} is not valid:\n{format_validation_error(cause)}"
            ) from None
        if isinstance(cause, ModuleNotFoundError | TypeError | ValueError):
            raise UserError(f"A setting is not valid: {cause}") from None
        raise cause from None


@contextmanager
def seed_torch(seed: int) -> Iterator[None]:
    """Seed the CPU generator, which initializes weights, and restore the caller's state afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
