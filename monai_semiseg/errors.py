"""The exception for invalid user input, and helpers that format errors."""

from collections.abc import Sized

from pydantic import ValidationError


class UserError(Exception):
    """An error that the user can fix. The message names the file, the cause and the next step."""


def raise_on_errors(errors: Sized) -> None:
    """Raise :class:`UserError` if there are any ``errors``, each of which has already been logged."""
    if errors:
        raise UserError(f"{len(errors)} of the inputs failed; see above. The rest are done.")


def format_validation_error(error: ValidationError) -> str:
    """Return one ``location: message`` line for each error in a pydantic ``error``."""
    lines = []
    for details in error.errors():
        location = ".".join(str(part) for part in details["loc"])
        message = details["msg"].removeprefix("Value error, ")
        lines.append(f"{location}: {message}" if location else message)
    return "\n".join(lines)


def get_root_cause(error: BaseException) -> BaseException:
    """Return the original exception. MONAI's transforms and configs wrap each in a ``RuntimeError``."""
    while type(error) is RuntimeError and error.__cause__:
        error = error.__cause__
    return error
