from typing import Any

from icoterra.climate.models.settings import FitFunctionSettings
from icoterra.files import read_checksummed, write_checksummed, write_json
from icoterra.pipeline.data_hashes import get_settings_receipt_file, hash_content, hash_json
from icoterra.pipeline.disabled_stages import OFF, record_disabled_stages
from icoterra.pipeline.experiment_settings import ExperimentSettings
from icoterra.pipeline.fingerprints import compute_fingerprint, list_subjects
from icoterra.pipeline.layout import DVC_FILE, EXPERIMENT_DIRECTORIES, PARAMS_FILE
from icoterra.pipeline.params import Params, load_params
from icoterra.pipeline.stage import Stage, list_entries
from icoterra.pipeline.tracking.store import update_artifact_paths
from icoterra.pipeline.yaml_io import read_yaml
from icoterra.registry import check_options, load_component


def run(stage: Stage) -> None:
    """This starts every `dvc repro`, so it imports tasks and networks only after a change."""
    params = load_params()
    fingerprints: dict[str, Any] = {}
    disabled_outputs = {}
    for name, entry in read_yaml(DVC_FILE)["stages"].items():
        definition = entry.get("do", entry)
        if name == stage.name or not str(definition["cmd"]).startswith("icoterra stage"):
            continue
        for subject in list_subjects(name, params):
            stem = f"{name}-{subject}" if subject else name
            fingerprints[stem] = compute_fingerprint(name, subject, params, refresh=True)
            if fingerprints[stem] == OFF:
                disabled_outputs[name] = list_entries(definition, "outs")[0]
    for stem, fingerprint in fingerprints.items():
        write_json(stage.output_path / f"{stem}.json", fingerprint)
    record_disabled_stages(disabled_outputs)
    for directory in EXPERIMENT_DIRECTORIES:
        if params.experiments:
            (directory / OFF).unlink(missing_ok=True)
        else:  # later stages depend on it, and DVC warns of an empty directory
            write_json(directory / OFF, OFF)
    update_artifact_paths()

    receipt_file = get_settings_receipt_file()
    state = hash_json([fingerprints, hash_content(PARAMS_FILE)]).encode()
    if read_checksummed(receipt_file) != state:
        _check_component_settings(params)
    write_checksummed(receipt_file, state)


def _check_component_settings(params: Params) -> None:
    """Check the settings whose schema is a signature, before any download or training."""
    for name in params.experiments:
        ExperimentSettings(params, name).create_config()
    if not params.climate.enabled:
        return
    for name in params.climate.models:
        model = params.climate_models[name]
        if isinstance(model, FitFunctionSettings):
            title = f"{PARAMS_FILE}: climate_models.{name}"
            check_options(load_component("climate model", model.kind), 2, model.model_extra or {}, title)
