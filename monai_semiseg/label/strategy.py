"""MONAI Label's active learning strategy."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from monailabel.interfaces.tasks.strategy import Strategy

from monai_semiseg.active_learning import Candidate, Suggestion, assess_candidate, rank_candidates
from monai_semiseg.console import log
from monai_semiseg.errors import UserError
from monai_semiseg.inference import Predictor
from monai_semiseg.label.datastore import StudyDatastore
from monai_semiseg.label.inference_task import InferenceTask
from monai_semiseg.label.studies import Study
from monai_semiseg.runs import Run

_ASSESSMENT_TIMEOUT_SECONDS = 20.0


class SuggestStrategy(Strategy):
    """The ranking of ``semiseg suggest``. A skipped study is offered again only after all the others."""

    def __init__(self, inference_task: InferenceTask) -> None:
        super().__init__("The study with the highest uncertainty and the lowest similarity to labeled ones")
        self.inference_task = inference_task
        self._cache: dict[tuple[Path, int, Run | None], Candidate | None] = {}

    def _assess_studies(self, studies: Sequence[Study], predictor: Predictor | None) -> dict[str, Candidate]:
        """Return the cached candidates, those assessed before the timeout, and at least one if possible."""
        deadline = time.monotonic() + _ASSESSMENT_TIMEOUT_SECONDS
        candidates: dict[str, Candidate] = {}
        for study in studies:
            key = (study.image, study.image.stat().st_mtime_ns, predictor.run if predictor else None)
            if key not in self._cache and (not candidates or time.monotonic() <= deadline):
                try:
                    self._cache[key] = assess_candidate(study.image, predictor)
                except UserError as error:
                    self._cache[key] = None
                    log.error("%s", error)
            if candidate := self._cache.get(key):
                candidates[study.name] = candidate
        return candidates

    def __call__(self, request: dict[str, Any], datastore: StudyDatastore) -> dict[str, Any] | None:
        def get_last_offer_time(suggestion: Suggestion) -> int:
            offers = datastore.get_image_info(suggestion.name).get("strategy", {})
            return offers.get(request["strategy"], {}).get("ts", 0)

        studies = datastore.list_studies()
        unlabeled_studies = [study for study in studies if not study.label]
        candidates = self._assess_studies(unlabeled_studies, self.inference_task.load_predictor())
        if not candidates:
            return None
        labeled = self._assess_studies([study for study in studies if study.label], None)
        suggestions = rank_candidates(candidates, list(labeled.values()), len(candidates))
        suggestion = min(suggestions, key=get_last_offer_time)
        return {"id": suggestion.name, "reason": suggestion.reason}
