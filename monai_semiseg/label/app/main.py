"""The entry point of an app directory, for ``monailabel start_server --app``."""

from monai_semiseg.label.application import SemisegApp as SemisegApp
