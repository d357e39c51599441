"""Locating pretrained weights, in a local file or on the Hugging Face Hub."""

from pathlib import Path

from monai_semiseg.errors import UserError

WEIGHTS_HINT = (
    "Name a Hugging Face model or a weights file with --set network.pretrained=..., "
    "or train from random weights with --set network.pretrained=null."
)
_HUB_FILE = "model.safetensors"
_TIMEOUT_SECONDS = 10
_FILE_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin")


def fetch_weights(source: str) -> Path:
    """Return the file that ``source`` names. A Hugging Face model is downloaded unless it is cached."""
    path = Path(source).expanduser()
    if path.is_file():
        return path
    if path.is_absolute() or path.suffix in _FILE_SUFFIXES:
        raise UserError(f"The encoder's weights, {source}, are not a file. {WEIGHTS_HINT}")

    import huggingface_hub  # Slow to import, and only a new training run needs it.

    try:
        cached_path = huggingface_hub.try_to_load_from_cache(source, _HUB_FILE)
        if isinstance(cached_path, str):
            return Path(cached_path)
        # Without a connection this fails at once, whereas the download retries for about 25 seconds.
        huggingface_hub.get_hf_file_metadata(
            huggingface_hub.hf_hub_url(source, _HUB_FILE), timeout=_TIMEOUT_SECONDS
        )
        return Path(huggingface_hub.hf_hub_download(source, _HUB_FILE))
    except Exception as error:  # The client's errors differ between its versions and HTTP libraries.
        raise UserError(
            f"The encoder's weights, {source}, are not a file here and could not be fetched from "
            f"huggingface.co ({type(error).__name__}). Check the name and the connection. {WEIGHTS_HINT}"
        ) from error
