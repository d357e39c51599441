"""The app that MONAI Label loads in its server and in each of its training processes."""

import logging
import sys
import tempfile
from pathlib import Path
from typing import Any

from fastapi import HTTPException
from monailabel.interfaces.app import MONAILabelApp
from monailabel.interfaces.datastore import DefaultLabelTag
from monailabel.utils.sessions import Sessions

from monai_semiseg import __version__
from monai_semiseg.console import exit_on_user_error, log
from monai_semiseg.errors import UserError
from monai_semiseg.label.datastore import StudyDatastore
from monai_semiseg.label.guard import GuardMiddleware, reject_detached_header, translate_user_errors
from monai_semiseg.label.inference_task import InferenceTask
from monai_semiseg.label.model_loader import ModelLoader
from monai_semiseg.label.strategy import SuggestStrategy
from monai_semiseg.label.training_task import TrainingTask
from monai_semiseg.label.workspace import Workspace, parse_class_names

MODEL_NAME = "semiseg"


class SemisegApp(MONAILabelApp):
    """The MONAI Label app.

    Args:
        conf: optionally ``run``, ``classes`` (comma-separated) and ``device``; and ``remote`` and
            ``allow_custom_code``, which are enabled by the value ``true``.
    """

    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        self.workspace = Workspace(Path(studies))
        self.loader = ModelLoader(conf.get("device", "auto"), conf.get("allow_custom_code") == "true")
        log.setLevel(logging.INFO)
        with exit_on_user_error():
            if not Path(studies).is_dir():
                raise UserError(f"{studies} is not a directory. This app serves a local directory of scans.")
            run_dir = Path(conf["run"]) if conf.get("run") else None
            self.workspace.initialize(run_dir, parse_class_names(conf.get("classes", "")))
        classes = self.workspace.read_state().classes
        labels = {label_class.name: index for index, label_class in enumerate(classes) if index}
        self.inference_task = InferenceTask(self.workspace, labels, self.loader)
        description = "Semi-supervised segmentation. For research use only."
        super().__init__(app_dir, studies, conf, "monai-semiseg", description, __version__, list(labels))

    def init_datastore(self) -> StudyDatastore:
        return StudyDatastore(self.studies)

    def datastore(self) -> StudyDatastore:
        self._datastore.refresh()
        return self._datastore

    def init_infers(self) -> dict[str, InferenceTask]:
        return {MODEL_NAME: self.inference_task}

    def init_trainers(self) -> dict[str, TrainingTask]:
        return {MODEL_NAME: TrainingTask(self.workspace, self.loader)}

    def init_strategies(self) -> dict[str, Any]:
        return {"suggest": SuggestStrategy(self.inference_task)} | super().init_strategies()

    def _load_sessions(self, load: bool = False) -> None:
        """Do nothing: :meth:`on_init_complete` creates the sessions, in the upload directory."""

    def on_init_complete(self) -> None:
        """Set up the server before its first request. Training processes do not call this."""
        # A private temporary directory distinguishes uploads from other files that a request might name.
        self._upload_dir = tempfile.TemporaryDirectory(prefix="semiseg-label-")
        tempfile.tempdir = self._upload_dir.name
        self._sessions = Sessions(str(Path(self._upload_dir.name) / "sessions"))
        server = sys.modules["monailabel.app"].app
        server.middleware_stack = GuardMiddleware(server.middleware_stack, self.conf.get("remote") == "true")
        self.inference_task.load_predictor()
        super().on_init_complete()

    def bundle_path(self, model: str) -> str:
        """Return ``app_dir``. Otherwise a request could add a directory to the trainer's PYTHONPATH."""
        return self.app_dir

    def infer(self, request: dict[str, Any], datastore: Any = None) -> dict[str, Any]:
        if request.get("model") != MODEL_NAME:
            raise HTTPException(404, f"The only model is {MODEL_NAME}.")
        datastore = self.datastore()
        study_id = datastore.resolve_id(str(request["image"]))
        image_uri = datastore.get_image_uri(study_id)
        image_path = Path(image_uri) if image_uri else self._resolve_image_path(study_id)
        with translate_user_errors():
            mask_file, params = self.inference_task(request | {"image": image_path})
        if request.get("save_label") and image_uri:
            datastore.save_label(study_id, mask_file, DefaultLabelTag.ORIGINAL, {"model": MODEL_NAME})
        return {"label": mask_file, "tag": DefaultLabelTag.ORIGINAL, "file": mask_file, "params": params}

    def _resolve_image_path(self, requested_path: str) -> Path:
        """Return the path of an upload or of a file in the studies directory, and reject any other."""
        path = Path(self.studies, requested_path.replace("\0", "")).resolve()
        is_upload = path.is_relative_to(Path(self._upload_dir.name).resolve())
        if not is_upload and not path.is_relative_to(Path(self.studies).resolve()):
            raise HTTPException(403, "Only uploads and files in the studies directory are read.")
        if not path.exists():
            raise HTTPException(404, f"There is no study {requested_path}.")
        if is_upload:
            reject_detached_header(path)
        return path

    def next_sample(self, request: dict[str, Any]) -> dict[str, Any]:
        if request["strategy"] not in self._strategies:
            raise HTTPException(404, f"The strategies are {' and '.join(self._strategies)}.")
        with translate_user_errors():
            return super().next_sample(request)

    def train(self, request: dict[str, Any]) -> dict[str, Any]:
        with translate_user_errors() if self._server_mode else exit_on_user_error():
            return super().train(request)
