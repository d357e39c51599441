"""One training run, from a recipe to its report. ``semiseg train`` and the bundles both use it."""

import logging
import secrets
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, validate_call
from torch import nn

from monai_semiseg.bundle.builder import create_parser, instantiate_entry, seed_torch
from monai_semiseg.bundle.config_tree import MISSING, apply_overrides, get_entry, is_config_syntax
from monai_semiseg.bundle.configs import build_template_config, build_train_config
from monai_semiseg.bundle.custom_code import validate_no_custom_code
from monai_semiseg.bundle.reporting import Reporter, read_curves, write_curves
from monai_semiseg.bundle.resume import iter_record_changes, validate_unchanged
from monai_semiseg.bundle.run_loader import migrate_recipe
from monai_semiseg.bundle.run_lock import lock_run_directory
from monai_semiseg.bundle.run_log import log_to_file
from monai_semiseg.bundle.summary import summarize_config
from monai_semiseg.bundle.writer import get_package_versions, has_readable_configs, write_run_bundle
from monai_semiseg.console import format_duration, log, override_log_level
from monai_semiseg.dataset import Case, Dataset, validate_trainable
from monai_semiseg.dataset.class_statistics import ClassStatistics, compute_class_statistics
from monai_semiseg.dataset.folds import Fold, select_fold
from monai_semiseg.dataset.modality import is_ct_dataset
from monai_semiseg.engine import Budget, SemiSupervisedTrainer, distributed, resolve_device
from monai_semiseg.engine.cache import prune_cache
from monai_semiseg.engine.process_state import reuse_freed_memory
from monai_semiseg.errors import UserError
from monai_semiseg.files import compute_file_hash
from monai_semiseg.handlers import WeightAverage
from monai_semiseg.handlers.checkpoint import Checkpointer, save_tensors
from monai_semiseg.handlers.history import History, TrainingProgress
from monai_semiseg.inference.model import load_initial_weights, load_tensors
from monai_semiseg.recipes.recipe import Recipe, TrainingDuration
from monai_semiseg.runs import Run, RunRecord, validate_archive
from monai_semiseg.runs.leakage import has_per_file_split, validate_fine_tuning, validate_held_out_cases
from monai_semiseg.runs.privacy import Redactor, make_relative_path, remove_absolute_paths
from monai_semiseg.runs.record import InputName

_PREPROCESSING_BUDGET_FRACTION = 0.3
"""After this fraction of a budget in minutes, unlabeled scans that are not yet preprocessed are skipped."""
_INHERITED_FIELDS = (
    "patient_salt",
    "training_image_hashes",
    "training_patient_hashes",
    "unlabeled_patient_hashes",
)
"""What a fine-tuned run takes over from the record of its ``init``."""


class TrainingJob:
    """Trains ``recipe`` on a dataset into a run directory. The constructor validates and writes nothing.

    Example:
        >>> recipe = get_preset("scdseg_la").recipe
        >>> run = TrainingJob("data/la", "runs/la", recipe, max_steps=15_000).run()

    Args:
        max_steps, minutes: the budget. With both, training ends at whichever comes first.
        init: a finished run whose weights start this one.
        fold: train without this cross-validation fold, and score on it.
        started_at: when the budget began, as ``time.time()``; by default, now.
        units: of the surface distances in the report.
        request: the options of ``semiseg train``, which the record stores.
        allow_custom_code: execute the expressions and foreign classes of the recipe's bundle overrides.

    Attributes:
        labeled, unlabeled: the items for a ``CachedDataset``.
    """

    @validate_call
    def __init__(
        self,
        dataset_dir: Path,
        output_dir: Path,
        recipe: Recipe,
        *,
        device: str = "auto",
        max_steps: PositiveInt | None = None,
        minutes: PositiveFloat | None = None,
        seed: NonNegativeInt = 0,
        init: Path | None = None,
        fold: Fold | None = None,
        started_at: float | None = None,
        units: Literal["mm", "voxel"] = "mm",
        request: dict[str, Any] | None = None,
        allow_custom_code: bool = False,
    ) -> None:
        if not (max_steps or minutes):
            raise UserError("A run needs a duration. Set max_steps or minutes.")
        self.budget = Budget(max_steps, minutes, started_at)
        dataset, self.output = Dataset.open(dataset_dir), Run(output_dir)
        self._has_per_file_split = has_per_file_split(self.output.read_resumable_record(), dataset)
        self.dataset = select_fold(dataset, fold, use_stored_patients=self._has_per_file_split)
        self.recipe, self.seed, self.fold, self.units, self.request = recipe, seed, fold, units, request
        self.init = Run(init) if init else None
        self.allow_custom_code = allow_custom_code
        self.device = resolve_device(device)
        distributed.init_process_group(self.device)
        validate_trainable(self.dataset, allow_patient_leaks=self._has_per_file_split)

        duration = TrainingDuration(steps=max_steps, minutes=minutes, seed=seed)
        self.config = self._build_config(duration)
        phases = instantiate_entry(create_parser(self.config), "train::batches::phases")
        self._uses_unlabeled = any(phase.get("unlabeled") for phase in phases)
        self._unlabeled_cases = self.dataset.unlabeled if self._uses_unlabeled else []
        self.labeled = [self._make_item(case) for case in self.dataset.training]
        self.unlabeled = [self._make_item(case) for case in self._unlabeled_cases]
        self._input_paths: dict[InputName, Path] = {"dataset": self.dataset.root}
        self._input_paths |= {"init": init} if init else {}
        self._redactor = Redactor(self.dataset, [output_dir, *self._input_paths.values()])

    @cached_property
    def class_statistics(self) -> dict[int, ClassStatistics]:
        return compute_class_statistics(self.dataset)

    def build_trainer(self) -> tuple[SemiSupervisedTrainer, WeightAverage]:
        """Return the recipe's trainer, with weights initialized from ``seed``, and its weight average."""
        parser = create_parser(self.config, job=self)
        with seed_torch(self.seed):
            trainer = instantiate_entry(parser, "train::trainer")
        return trainer, instantiate_entry(parser, "average")

    def run(self, trainer: SemiSupervisedTrainer | None = None, average: WeightAverage | None = None) -> Run:
        """Train or resume, save ``average`` as the model and write the report.

        A finished run is only scored again, if its held-out cases have changed or were not all scored.

        Args:
            trainer, average: by default, those of :meth:`build_trainer`. Your own must use this job's
                ``budget``, and the network that the recipe describes.
        """
        if (trainer is None) != (average is None):
            raise ValueError("Pass both trainer and average, or neither.")
        if trainer is None or average is None:
            trainer, average = self.build_trainer()
        inferer = instantiate_entry(create_parser(self.config, job=self), "predict::inferer")
        tta_count = len(getattr(inferer, "views", ())) or 1
        if distributed.get_rank():
            with override_log_level(logging.ERROR):
                reserved_seconds: float | None = distributed.broadcast_from_rank_zero(lambda: None)
                if reserved_seconds is not None:
                    self._train(trainer, reserved_seconds)
            return self.output

        record = self._create_record()
        if not self.output.read_resumable_record():
            record = self._load_initial_weights(record, trainer.network)
        with lock_run_directory(self.output):
            record = self._open_record(record)
            reporter = Reporter(self.output, record, self.dataset, str(self.device), self.allow_custom_code)
            for warning in reporter.iter_leakage_warnings(record):
                log.warning("%s", warning)
            summary = self._summarize_settings(trainer)
            reserved = reporter.estimate_seconds(tta_count, self.budget.minutes)
            # None tells the other ranks that there is nothing to train.
            distributed.broadcast_from_rank_zero(lambda: None if record.finished else reserved)
            if record.finished:
                self._update_finished_run(record, reporter, summary)
                return self.output
            with log_to_file(self.output, self._redactor.redact_text), reuse_freed_memory():
                self._log_settings(summary)
                history = self._train(trainer, reserved)
                self._finish(record, average, reporter, summary, history)
        return self.output

    def _build_config(self, duration: TrainingDuration) -> dict[str, Any]:
        counts = {"in_channels": self.dataset.channels, "out_channels": len(self.dataset.classes)}
        in_channels, num_classes = counts.values()
        if not self.allow_custom_code:
            template = build_template_config(self.recipe, in_channels, num_classes)
            overridden = apply_overrides(template, self.recipe.get_bundle_overrides())
            source = self.output if self.output.record_file.exists() else self.init
            validate_no_custom_code(overridden, template, str(source.root) if source else "The recipe")
        config = build_train_config(self.recipe, duration, in_channels, num_classes, "", "")
        for key, expected in counts.items():
            actual = get_entry(config, f"network_def::{key}")
            if actual not in (expected, MISSING) and not is_config_syntax(actual):
                raise UserError(
                    f"{self.dataset.root} needs a network with {expected} {key}, and this config has "
                    f"{actual}.\n`semiseg train --preset` fits a paper's recipe to any dataset."
                )
        return config

    def _make_item(self, case: Case) -> dict[str, Any]:
        files = {
            key: self.dataset.root / path
            for key, path in (("image", case.image), ("label", case.label))
            if path
        }
        return {**files, "name": case.name, "digest": self.dataset.compute_case_hash(case)}

    def _create_record(self) -> RunRecord:
        """Return the record of a new run of this job, without the fields that need voxels to be read."""
        has_init_weights = self.init is not None and self.init.weights.is_file()
        items = {"labelled": self.labeled, "unlabelled": self.unlabeled}
        return RunRecord(
            run_id=secrets.token_hex(16),
            request=self.request,
            # Only the first step reads a local file of pretrained weights.
            recipe=self.recipe.model_copy(update={"network": remove_absolute_paths(self.recipe.network)}),
            in_channels=self.dataset.channels,
            max_steps=self.budget.steps,
            minutes=self.budget.minutes,
            seed=self.seed,
            fold=self.fold,
            units=self.units,
            packages=get_package_versions(),
            input_paths={
                name: make_relative_path(path, self.output.root) for name, path in self._input_paths.items()
            },
            init_checksum=compute_file_hash(self.init.weights) if self.init and has_init_weights else None,
            cases={
                kind: {self._redactor.redact_name(item["name"]): item["digest"] for item in items[kind]}
                for kind in items
            },
            classes=self.dataset.classes,
            has_2d_images=self.dataset.has_2d_images,
            is_ct=False,
            class_statistics={},
            training_image_hashes=[],
            patient_salt=secrets.token_hex(16),
        )

    def _load_initial_weights(self, record: RunRecord, network: nn.Module) -> RunRecord:
        """Load ``init`` or a pretrained encoder. Return ``record`` with what those were trained on."""
        if self.init is None:
            if hasattr(network, "load_pretrained"):
                network.load_pretrained()  # type: ignore[operator]
            return record
        init_record = validate_fine_tuning(self.init, self.dataset)
        self.init.validate_weights()
        load_initial_weights(self.init, network)
        return record.model_copy(update={field: getattr(init_record, field) for field in _INHERITED_FIELDS})

    def _open_record(self, new_record: RunRecord) -> RunRecord:
        """Return the stored record if there is a run to continue. Otherwise write ``new_record``."""
        stored = self.output.read_resumable_record()
        if stored is None:
            statistics = {"is_ct": is_ct_dataset(self.dataset), "class_statistics": self.class_statistics}
            record = new_record.model_copy(update=statistics)
            record = record.with_training_cases(self.dataset.training, self._unlabeled_cases)
            self._save_record(record)
            write_run_bundle(self.output, record, self.dataset)
            return record

        stored = migrate_recipe(self.output, stored)
        validate_unchanged(self.output, iter_record_changes(stored, new_record, self._redactor))
        if not self._has_per_file_split:
            validate_held_out_cases(stored, self.dataset, str(self.output.root))
        if stored.finished:
            self.output.validate_weights()
        else:
            validate_archive(self.output.checkpoint, "Delete it to train again from the first step.")
        updates = {"cases": new_record.cases, "input_paths": stored.input_paths | new_record.input_paths}
        record = stored.model_copy(update=updates).with_training_cases(
            self.dataset.training, self._unlabeled_cases
        )
        if not has_readable_configs(self.output):
            log.warning("A config of %s is missing or damaged. It is written again.", self.output.root)
            self._save_record(record)
            write_run_bundle(self.output, record, self.dataset)
        return record

    def _save_record(self, record: RunRecord) -> None:
        """Write ``run.json``. The configs of a format-1 run hold absolute paths, so replace them too."""
        is_upgrade = self.output.record_file.is_file() and self.output.read_record().format_version == 1
        self.output.save_record(record)
        self.output.save_input_locations(record, self._input_paths)
        if is_upgrade:
            write_run_bundle(self.output, record, self.dataset)

    def _summarize_settings(self, trainer: SemiSupervisedTrainer) -> dict[str, str]:
        dtype = str(trainer.inferer.get_dtype(self.device)).removeprefix("torch.")
        parameter_count = sum(parameter.numel() for parameter in trainer.network.parameters())
        method = f"{self.recipe.method}, {parameter_count / 1e6:.1f} M parameters, {dtype} on {self.device}"
        summary = {"Method": method} | summarize_config(remove_absolute_paths(self.config))
        if distributed.get_world_size() > 1:
            summary["Batches"] += f"; on each of {distributed.get_world_size()} ranks"
        return summary

    def _log_settings(self, summary: dict[str, str]) -> None:
        log.info(
            "Training on %d labeled and %d unlabeled cases of %s, into %s",
            len(self.labeled),
            len(self.unlabeled),
            self.dataset.root,
            self.output.root,
        )
        for name, value in summary.items():
            log.info("  %s: %s", name, value)
        if reasons := self.recipe.format_reasons():
            log.info("Reasons for these settings:%s", "".join(f"\n  {reason}" for reason in reasons))
        if self._uses_unlabeled and not self.unlabeled:
            log.warning("The dataset has no unlabeled cases, so this run is supervised only.")

    def _train(self, trainer: SemiSupervisedTrainer, reserved_seconds: float) -> History:
        is_writer, checkpoint = distributed.get_rank() == 0, self.output.checkpoint
        history = History(self.output.root / "tensorboard" if is_writer else None)
        checkpointer = Checkpointer(checkpoint if is_writer else None)
        with closing(history), TrainingProgress(history) as progress_bar:
            for handler in (history, progress_bar, checkpointer):
                trainer.add_handler(handler)
            if state := distributed.broadcast_from_rank_zero(
                lambda: load_tensors(checkpoint) if checkpoint.is_file() else None
            ):
                trainer.load_checkpoint(state)
                log.info("Resuming from step %d.", self.budget.steps_done)
            self._preprocess_cases(trainer)
            self.budget.reserved_seconds = reserved_seconds
            with checkpointer.save_on_interrupt(trainer):
                trainer.run()
        return history

    def _preprocess_cases(self, trainer: SemiSupervisedTrainer) -> None:
        batches, progress = trainer.batches, self.budget.progress
        batches.labeled.prepare("Preprocessing labeled scans")
        deadline = progress + _PREPROCESSING_BUDGET_FRACTION * (1 - progress)
        batches.unlabeled.prepare("Preprocessing unlabeled scans", lambda: self.budget.is_exhausted(deadline))
        if len(batches.unlabeled) < len(self.unlabeled):
            log.warning(
                "There was time to preprocess %d of the %d unlabeled scans. Raise --minutes to use all.",
                len(batches.unlabeled),
                len(self.unlabeled),
            )
        prune_cache()

    def _finish(
        self,
        record: RunRecord,
        average: WeightAverage,
        reporter: Reporter,
        summary: dict[str, str],
        history: History,
    ) -> None:
        run, budget = self.output, self.budget
        weights = {key: tensor.cpu().contiguous() for key, tensor in average.state_dict().items()}
        save_tensors(weights, run.weights)
        write_curves(run.curves, history.curves)
        training_results = {"weights_checksum": compute_file_hash(run.weights), "steps": budget.steps_done}
        record = record.model_copy(update=training_results)
        self._save_record(record)  # The report's predictor reads it.
        record = reporter.write_report(record, summary, history.curves, budget)
        results = {
            "median_uncertainty": reporter.compute_median_uncertainty(budget),
            "finished": True,
            "seconds": budget.seconds_used,
        }
        self._save_record(record.model_copy(update=results))
        run.checkpoint.unlink()
        duration = format_duration(budget.seconds_used)
        log.info("Trained %d steps in %s. Report: %s", budget.steps_done, duration, run.report)

    def _update_finished_run(self, record: RunRecord, reporter: Reporter, summary: dict[str, str]) -> None:
        run = self.output
        if reporter.has_current_scores(record):
            log.info("%s is already finished. Its report is %s.", run.root, run.report)
            return
        with log_to_file(run, self._redactor.redact_text):
            log.info("%s is trained, but its scores do not cover today's held-out cases. Scoring.", run.root)
            self._save_record(reporter.write_report(record, summary, read_curves(run.curves), budget=None))
            log.info("Report: %s", run.report)
