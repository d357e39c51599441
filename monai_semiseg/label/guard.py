"""Request validation. MONAI Label itself has no authentication, and answers every client."""

import ipaddress
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fastapi import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from monai_semiseg.errors import UserError
from monai_semiseg.io.formats import HDF5, METAIMAGE, NRRD, get_suffix

_ALLOWED_ROUTE = re.compile(
    r"/(|docs|openapi\.json|info/?|logs/?|(infer|train|activelearning|session)(/[^/]*)?|datastore(/.*)?)"
)
_LOCAL_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
_STUDY_PARAMETERS = ("image", "label", "id")
_NAME_PARAMETERS = (*_STUDY_PARAMETERS, "tag", "session_id")
_PATH_SYNTAX = re.compile(r"[/\\:\x00]|^\.")
_SERIES_NAME = re.compile(r"\w[\w -]*: [^\x00]*")
_DETACHED_DATA_FIELD = re.compile(rb"data ?file\s*[:=](?!\s*LOCAL\r?\n)", re.IGNORECASE)
_EXTERNAL_STORAGE_SUFFIXES = (*HDF5, ".mnc", ".hdr")  # MINC 2 is HDF5, which has external datasets.


def is_series_name(name: str) -> bool:
    """Return whether ``name`` has the form that 3D Slicer gives a DICOM volume, such as ``2: T1 AX w/o``."""
    return bool(_SERIES_NAME.fullmatch(name))


@contextmanager
def translate_user_errors() -> Iterator[None]:
    """Answer a ``UserError`` with status 400 and its message."""
    try:
        yield
    except UserError as error:
        raise HTTPException(400, str(error)) from None


def reject_detached_header(upload_path: Path) -> None:
    """Reject an upload whose voxels could be in another file: that could be any file on this machine."""
    for path in upload_path.rglob("*") if upload_path.is_dir() else [upload_path]:
        suffix = get_suffix(path)
        is_detached = suffix in (*NRRD, *METAIMAGE) and _DETACHED_DATA_FIELD.search(path.read_bytes())
        if is_detached or suffix in _EXTERNAL_STORAGE_SUFFIXES:
            raise HTTPException(403, "An upload must hold its own voxels. Save it as .nrrd, .mha or .nii.gz.")


class GuardMiddleware:
    """Rejects other hosts (unless ``allow_remote``), cross-origin requests, and paths given as names."""

    def __init__(self, app: ASGIApp, allow_remote: bool) -> None:
        self.app = app
        self.allow_remote = allow_remote

    def _validate_request(self, request: HTTPConnection) -> None:
        headers, route = request.headers, request.scope["path"]
        host = headers.get("host", "")
        is_loopback = request.client and ipaddress.ip_address(request.client.host).is_loopback
        # The Host header is checked against DNS rebinding.
        if not self.allow_remote and not (is_loopback and _LOCAL_HOST.fullmatch(host)):
            raise HTTPException(403, "This server answers only its own machine, as localhost or 127.0.0.1.")
        is_same_origin = headers.get("origin") in (None, f"http://{host}", f"https://{host}")
        if not is_same_origin or headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
            raise HTTPException(403, "This server rejects cross-origin requests.")
        if not _ALLOWED_ROUTE.fullmatch(route):
            raise HTTPException(404, "This app does not serve that route.")
        for key, value in request.query_params.multi_items():
            if key == "image" and route.startswith("/infer/"):
                continue  # The app checks that this path lies in the studies directory.
            if key in _STUDY_PARAMETERS and is_series_name(value):
                continue  # The datastore never uses a series name in a path.
            if key in _NAME_PARAMETERS and _PATH_SYNTAX.search(value):
                raise HTTPException(400, f"The parameter {key} must be a name, not a path.")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self.app
        if scope["type"] == "http":
            try:
                self._validate_request(HTTPConnection(scope))
            except HTTPException as error:
                handler = JSONResponse({"detail": error.detail}, error.status_code)
        await handler(scope, receive, send)
