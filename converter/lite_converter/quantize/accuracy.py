"""The accuracy budget of a quantized model, and the result of checking a model against it."""

from collections.abc import Sequence
from dataclasses import dataclass

from lite.dtypes import Array
from lite.errors import InputError

DEFAULT_AGREEMENT, DEFAULT_SNR = 0.95, 20.0
# Class scores are limited by top-1 agreement. This limit covers outputs misclassified as scores.
DEFAULT_CLASS_SNR = 15.0
DEFAULT_DETECTION_AGREEMENT = 0.94


@dataclass(frozen=True)
class AccuracyBudget:
    """The minimum top-1 agreement, as a fraction, and the minimum SNR, in decibels.

    Setting either one disables the other's default, except for outputs to which only the other
    applies.
    """

    min_agreement: float | None = None
    min_snr: float | None = None

    def __post_init__(self) -> None:
        if self.min_agreement is not None and not 0 < self.min_agreement < 1:
            raise InputError(
                f"--min-agreement must be a fraction in (0, 1), got {self.min_agreement:g}"
            )
        if self.min_snr is not None and not abs(self.min_snr) <= 200:
            raise InputError(f"--min-snr must be in [-200, 200] decibels, got {self.min_snr:g}")

    @property
    def agreement(self) -> float | None:
        return DEFAULT_AGREEMENT if self == AccuracyBudget() else self.min_agreement

    @property
    def detection_agreement(self) -> float:
        return self.min_agreement or DEFAULT_DETECTION_AGREEMENT

    def get_min_snr(self, is_class_scores: bool) -> float | None:
        """Return an output's minimum SNR in decibels, or None if only agreement limits it."""
        if self.min_snr is not None or (is_class_scores and self.min_agreement is not None):
            return self.min_snr
        return DEFAULT_CLASS_SNR if is_class_scores else DEFAULT_SNR


@dataclass(frozen=True)
class Top1Agreement:
    """The measured top-1 matches, and the fraction that is expected from the measured noise."""

    match_count: int
    sample_count: int
    expected_fraction: float


@dataclass(frozen=True)
class DetectionAgreement:
    """How many of both models' detections are matched, and the `fraction` of score they share."""

    match_count: int
    detection_count: int
    fraction: float


@dataclass(frozen=True, eq=False, kw_only=True)
class AccuracyResult:
    """A quantized model's accuracy. `excess` is each metric's noise divided by its limit."""

    held_out_sample_count: int
    fitted_sample_count: int
    snr: Sequence[tuple[str, float]] = ()
    agreement: Sequence[tuple[str, Top1Agreement]] = ()
    detections: DetectionAgreement | None = None
    labels: Sequence[tuple[str, float]] = ()
    """By output, the fraction of labels that equal the float model's."""
    non_finite_sample_count: int = 0
    has_constant_outputs: bool = False
    """Whether the float model's outputs are the same on every sample."""
    excess: Array
    indices_by_error: Sequence[int]
    """Indices into the `CalibrationRecords`, in order of decreasing error."""

    @property
    def meets_budget(self) -> bool:
        return bool((self.excess <= 1).all())
