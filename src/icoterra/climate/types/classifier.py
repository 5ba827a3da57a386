"""A trained network with its climate types, PET estimator and precomputed map, stored in one safetensors file."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from icoterra.climate.models.constants import BLEND_WIDTH
from icoterra.climate.models.inference import StoredNetwork, StoredPetEstimator
from icoterra.climate.types.clustering import Clusters
from icoterra.climate.types.confidence import Calibration
from icoterra.climate.types.domain import TrainingDomain
from icoterra.climate.types.features import ClimateFeatures
from icoterra.climate.types.format2 import Format2Domain, Format2Features, Format2JointTypes
from icoterra.climate.types.joint import JointTypes
from icoterra.climate.types.metadata import (
    FORMAT,
    KIND,
    MAP_KEY,
    SHIPPED_CLASSIFIER,
    SchemeName,
    parse_stored_types,
    resolve_scheme_name,
)
from icoterra.climate.types.scheme import Scheme
from icoterra.io.tensors import load_tensors, save_tensors

_MAX_NOVEL_CONFIDENCE = 0.5  # the calibration data held no novel climates


class Prediction(NamedTuple):
    """Arrays with one row per location."""

    types: np.ndarray  # 0-based index into the scheme's types
    runner_up: np.ndarray
    confidence: np.ndarray  # NaN for a classifier of format 1
    novel: np.ndarray  # 0 or 1; NaN for a classifier of format 1
    cover: np.ndarray  # (locations, 14) fractions; NaN for a novel climate


@dataclass(frozen=True)
class Classifier:
    """Assigns climate types and land cover to normals."""

    network: StoredNetwork
    pet: StoredPetEstimator
    domain: TrainingDomain | None  # None in format 1
    schemes: dict[str, Scheme]  # the first is the default
    card: dict[str, Any]  # the model card: training data and scores
    map_archive: bytes = b""  # the result of `build_precomputed_map`
    is_continuous: bool = True  # False for one that 0.1.0 or 0.2.0 fitted, which keeps its own rules

    def get_scheme(self, name: SchemeName = None) -> Scheme:
        return self.schemes[resolve_scheme_name(self.schemes, name)]

    def extract_features(self, normals: np.ndarray) -> ClimateFeatures:
        features_class = ClimateFeatures if self.is_continuous else Format2Features
        return features_class(normals, self.network, self.pet, self.domain)

    def predict(self, normals: np.ndarray, scheme_name: SchemeName = None) -> Prediction:
        """Classify (locations, 3, 12) `normals` in °C and mm per month. PET may be NaN."""
        return self.predict_features(self.extract_features(normals), scheme_name)

    def predict_features(self, features: ClimateFeatures, scheme_name: SchemeName = None) -> Prediction:
        """Classify the result of `extract_features`, which several schemes can share."""
        scheme = self.get_scheme(scheme_name)
        assignment = scheme.assign_types(features)
        if scheme.calibration is None:
            unknown = np.full(len(features.normals), np.nan, np.float32)
            return Prediction(assignment.types, assignment.runner_up, unknown, unknown, features.cover)
        is_novel = features.is_novel
        confidence = scheme.calibration.predict_confidence(assignment)
        max_confidence = 1 - (1 - _MAX_NOVEL_CONFIDENCE) * features.novel_weight
        confidence = np.minimum(confidence, max_confidence, dtype=np.float32)
        cover = np.where(is_novel[:, None], np.float32("nan"), features.cover)
        return Prediction(assignment.types, assignment.runner_up, confidence, is_novel.astype(np.float32), cover)

    def save(self, path: Path) -> None:
        """Write the classifier to `path`. Each array is stored under `<prefix>.<field name>`."""
        import torch

        arrays_by_prefix = {"network": self.network.arrays, "pet": self.pet.arrays}
        if self.domain:
            arrays_by_prefix["domain"] = asdict(self.domain)
        for name, scheme in self.schemes.items():
            components = {
                "types": scheme.rule,
                "by_climate": scheme.climate_only_rule,
                "calibration": scheme.calibration,
            }
            for prefix, component in components.items():
                if component is not None:
                    arrays_by_prefix[f"{prefix}{name}"] = component._asdict()
        tensors: dict[str, torch.Tensor] = {}
        for prefix, arrays in arrays_by_prefix.items():
            tensors |= {f"{prefix}.{field}": torch.tensor(array.copy()) for field, array in arrays.items()}
        tensors[MAP_KEY] = torch.tensor(np.frombuffer(self.map_archive, np.uint8).copy())
        settings = {
            "network": self.network.settings,
            "sources": {name: scheme.source for name, scheme in self.schemes.items()},
            "types": {name: list(map(asdict, scheme.types)) for name, scheme in self.schemes.items()},
            "card": self.card,
            "continuous": self.is_continuous,
        }
        save_tensors(path, KIND, tensors, settings, FORMAT)

    @classmethod
    def load(cls, path: Path | str = SHIPPED_CLASSIFIER) -> "Classifier":
        """Read a classifier of any format from `path`."""
        tensors, settings = load_tensors(Path(path), KIND, FORMAT, "np")

        def select_tensors(prefix: str) -> dict[str, np.ndarray]:
            start = f"{prefix}."
            return {key.removeprefix(start): tensor for key, tensor in tensors.items() if key.startswith(start)}

        def load_component(component_class: Any, prefix: str) -> Any:
            arrays = select_tensors(prefix)
            return component_class(**arrays) if arrays else None

        is_continuous = settings.get("continuous", False)
        joint_class = JointTypes if is_continuous else Format2JointTypes
        network = StoredNetwork(select_tensors("network"), settings["network"])
        pet = StoredPetEstimator(select_tensors("pet"), BLEND_WIDTH if is_continuous else 0)
        schemes = {}
        for name, types in parse_stored_types(settings).items():
            # Format 1 had one source for all schemes.
            source = settings["sources"][name] if "sources" in settings else settings["layer"]
            schemes[name] = Scheme(
                source=source,
                rule=load_component(joint_class if source == "joint" else Clusters, f"types{name}"),
                types=types,
                climate_only_rule=load_component(joint_class, f"by_climate{name}"),
                calibration=load_component(Calibration, f"calibration{name}"),
            )
        domain = load_component(TrainingDomain if is_continuous else Format2Domain, "domain")
        map_archive = tensors[MAP_KEY].tobytes() if MAP_KEY in tensors else b""
        return cls(network, pet, domain, schemes, settings["card"], map_archive, is_continuous)
