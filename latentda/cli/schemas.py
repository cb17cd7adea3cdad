"""Each command's keys. Defaults come from the settings that the Python API takes."""

from dataclasses import dataclass, field, fields
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import MISSING

from latentda.inference.methods.settings import METHODS, Method
from latentda.paper.settings import STUDIES, PaperStudy
from latentda.readers.settings import DataSettings
from latentda.simulation.settings import FLOWS, CampaignSettings, Flow
from latentda.training.settings import RECIPES, Recipe, TrainingSettings
from latentda.workflows.settings import CalibrationSettings, ObservationDesign, PlacementSettings


@dataclass
class Logger:
    wandb: bool = False
    project: str = "latentda"
    entity: str | None = None
    group: str | None = None
    """By default, the jobs of one sweep are one group."""
    offline: bool = False


@dataclass
class Output:
    out: str | None = None
    overwrite: bool = False


@dataclass
class Measurements:
    path: Any = MISSING
    """A file or a pattern, a list of them, or a mapping from each output's name to its file."""
    noise_std: Any = None
    positions: str | None = None
    field: str | None = None
    dimensions: dict[str, str] | None = None
    correlation_length: float = 0.0
    correlation_duration: float = 0.0
    distribution: str = "normal"
    trials: int | None = None
    tolerance: Any = None


@dataclass
class SimulateConfig(CampaignSettings, Output):
    flow: Flow = MISSING
    extend: str | None = None
    calibration: str | None = None


@dataclass
class InspectConfig(Output):
    data: DataSettings = field(default_factory=DataSettings)


@dataclass
class TrainConfig(TrainingSettings, InspectConfig):
    surrogate: Recipe = MISSING
    logger: Logger = MISSING


@dataclass
class AssimilationConfig(CalibrationSettings, Output):
    model: str = MISSING
    priors: Any = None
    method: Method = MISSING
    logger: Logger = MISSING


@dataclass
class CalibrateConfig(AssimilationConfig):
    observations: Measurements = field(default_factory=Measurements)
    known: Any = None
    """A mapping or a table's path. An empty mapping as the default would make Hydra reject its keys."""
    common: list[str] | None = None


@dataclass
class EvaluateConfig(AssimilationConfig, InspectConfig):
    controls: list[str] | None = None
    observations: ObservationDesign = field(default_factory=ObservationDesign)


@dataclass
class PredictConfig(Output):
    model: str | None = None
    parameters: Any = None
    calibration: str | None = None
    times: list[float] | None = None
    outputs: list[str] | None = None
    positions: str | None = None
    samples: int = 100
    """These three are for a table: which outputs, where to read the fields, and how many samples of each."""
    extrapolate: bool = False
    vtk: bool = False
    animation: bool = False


@dataclass
class PlaceConfig(PlacementSettings, Output):
    model: str = MISSING
    controls: list[str] | None = None
    observations: ObservationDesign = field(default_factory=ObservationDesign)


@dataclass
class StudyConfig(TrainingSettings, InspectConfig):
    experiment: PaperStudy = MISSING
    quick: bool = False
    models: str | None = None
    """Where trained models are kept and reused. By default, under `out`."""
    swept: str | None = None
    """The key of `experiment` that a sweep varies, such as oacae.alpha."""
    logger: Logger = MISSING


def register() -> None:
    store = ConfigStore.instance()
    for schema in (
        SimulateConfig,
        InspectConfig,
        TrainConfig,
        CalibrateConfig,
        EvaluateConfig,
        PredictConfig,
        PlaceConfig,
        StudyConfig,
    ):
        store.store(f"{schema.__name__.removesuffix('Config').lower()}_schema", schema)
    groups: dict[str, dict[str, Any]] = {
        "flow": FLOWS,
        "surrogate": RECIPES,
        "method": METHODS,
        "experiment": STUDIES,
        "logger": {"local": Logger},
    }
    for group, options in groups.items():
        for name, node in options.items():
            store.store(name, node, group)


def settings_in(config: object, kind: type) -> dict[str, Any]:
    """The keys that a command's `config` inherits from the settings class `kind`."""
    return {each.name: getattr(config, each.name) for each in fields(kind)}
