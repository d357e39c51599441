"""``semiseg suggest``: active learning by uncertainty and diversity."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.stats import rankdata

from monai_semiseg.bundle.predictor import load_predictor
from monai_semiseg.console import track_progress
from monai_semiseg.dataset import Dataset
from monai_semiseg.dataset.fingerprint import compute_thumbnail_embedding
from monai_semiseg.errors import UserError
from monai_semiseg.inference import Predictor
from monai_semiseg.inference.quality import compute_uncertainty
from monai_semiseg.io import read_scan
from monai_semiseg.runs import Run


@dataclass(frozen=True)
class Candidate:
    """The features by which a scan is ranked. ``uncertainty`` is ``None`` without a model."""

    embedding: np.ndarray
    uncertainty: float | None = None


@dataclass(frozen=True)
class Suggestion:
    """A case to annotate, and why."""

    name: str
    reason: str


def assess_candidate(image: Path, predictor: Predictor | None) -> Candidate:
    """Return the embedding of ``image`` and, with a ``predictor``, its uncertainty."""
    if predictor is None:
        return Candidate(compute_thumbnail_embedding(read_scan(image)))
    item = predictor(image)
    return Candidate(compute_thumbnail_embedding(item["scan"]), compute_uncertainty(item["probabilities"]))


def rank_candidates(
    candidates: Mapping[str, Candidate], labeled: Sequence[Candidate], count: int
) -> list[Suggestion]:
    """Select greedily by the sum of two ranks: uncertainty, and distance from labeled or selected scans."""
    names = list(candidates)
    embeddings = np.stack([candidate.embedding for candidate in candidates.values()])
    uncertainties = [candidate.uncertainty for candidate in candidates.values()]
    uncertainty_ranks = rankdata([uncertainty or 0 for uncertainty in uncertainties]) / len(names)
    max_similarity = np.max([embeddings @ case.embedding for case in labeled], axis=0) if labeled else None
    is_available = np.ones(len(names), bool)
    suggestions = []
    for _ in range(min(count, len(names))):
        # Without any scan to differ from, the most typical one is selected.
        scores = embeddings @ embeddings.mean(0) if max_similarity is None else -max_similarity
        diversity_ranks = rankdata(scores) / len(names)
        index = int(np.where(is_available, uncertainty_ranks + diversity_ranks, -1).argmax())
        reasons = ["the most typical scan"]
        if max_similarity is not None:
            reasons = [f"unlike the labeled and earlier scans ({_format_rank(diversity_ranks, index)})"]
        if (uncertainty := uncertainties[index]) is not None:
            rank = _format_rank(uncertainty_ranks, index)
            position = 0 if uncertainty_ranks[index] >= diversity_ranks[index] else 1
            reasons.insert(
                position, f"the model expects a Dice of {1 - uncertainty:.2f} ({rank} in uncertainty)"
            )
        suggestions.append(Suggestion(names[index], "; ".join(reasons)))
        is_available[index] = False
        similarity = embeddings @ embeddings[index]
        max_similarity = similarity if max_similarity is None else np.maximum(max_similarity, similarity)
    return suggestions


def _format_rank(ranks: np.ndarray, index: int) -> str:
    return f"no. {(ranks > ranks[index]).sum() + 1} of {len(ranks)}"


def suggest(
    run: Run | Path | str,
    dataset: Path | str | None = None,
    *,
    count: int = 10,
    device: str = "auto",
    allow_custom_code: bool = False,
) -> list[Suggestion]:
    """Return the ``count`` unlabeled cases to annotate next, the most useful first.

    Args:
        dataset: by default, the current state of the run's training dataset.
        allow_custom_code: whether the run may import and execute components from other packages.
    """
    predictor = load_predictor(run, device=device, sparse_windows=True, allow_custom_code=allow_custom_code)
    data = Dataset.open(dataset or predictor.run.locate_dataset())
    if not data.unlabeled:
        raise UserError(f"{data.root} has no unlabeled cases.\nAdd scans with semiseg-prep scan.")
    labeled = [assess_candidate(data.root / case.image, None) for case in data.training]
    cases = track_progress(data.unlabeled, "Predicting", len(data.unlabeled))
    candidates = {case.name: assess_candidate(data.root / case.image, predictor) for case in cases}
    return rank_candidates(candidates, labeled, count)
