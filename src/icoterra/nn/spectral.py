"""Spherical harmonic analysis and synthesis, and the global convolution that is built from them."""

import math
from numbers import Integral
from typing import Any, Literal

import torch
from torch import Tensor, nn

from icoterra.errors import InputError
from icoterra.grid import Grid
from icoterra.nn.faces import GridLayer, from_rows, move_layer, require_min_value, to_rows
from icoterra.nn.harmonic_transforms import DenseTransform, HarmonicTransform, LatticeTransform

Method = Literal["auto", "dense", "lattice"]

_TRANSFORMS = {"dense": DenseTransform, "lattice": LatticeTransform}
_MIN_CELLS_PER_HARMONIC = 3
_MAX_DENSE_ENTRIES = 2**27  # in each of the two matrices: 512 MiB in float32
_MAX_LATTICE_DEGREE = 511  # its Legendre table takes 768 MiB in float32
_MAX_LATTICE_CELLS = 2**23  # their interpolation tables take 3 GiB in float32
# From this level on, the limit is at least 2^(level + 1) − 1: two cells per wavelength on the cubed sphere's equator.
_MIN_NYQUIST_LEVEL = 6


def get_max_degree(grid: Grid, method: Method = "auto") -> int:
    """Return the highest degree that `method` accepts on `grid`, or −1 if it accepts none."""
    max_harmonic_count = len(grid) // _MIN_CELLS_PER_HARMONIC
    if method == "dense":
        return math.isqrt(min(max_harmonic_count, _MAX_DENSE_ENTRIES // len(grid))) - 1
    if method == "lattice":
        if len(grid) > _MAX_LATTICE_CELLS:
            return -1
        degree_count = math.isqrt(max_harmonic_count)
        if grid.level >= _MIN_NYQUIST_LEVEL:
            degree_count = max(degree_count, 2 ** (grid.level + 1))
        return min(degree_count - 1, _MAX_LATTICE_DEGREE)
    if method == "auto":
        return max(get_max_degree(grid, "dense"), get_max_degree(grid, "lattice"))
    raise InputError(f"method must be 'auto', 'dense' or 'lattice'; got {method!r}.")


def check_degree(grid: Grid, degree: int, method: Method = "auto") -> None:
    """Raise `InputError` unless `method` accepts `degree` on `grid`. It computes no geometry."""
    max_degree = get_max_degree(grid, method)
    if max_degree < 0:
        raise InputError(
            f"grid must have at most {_MAX_LATTICE_CELLS:,} cells for method={method!r}; got {len(grid):,}."
        )
    if isinstance(degree, bool) or not isinstance(degree, Integral) or not 0 <= degree <= max_degree:
        for_method = "" if method == "auto" else f" for method={method!r}"
        raise InputError(
            f"degree must be an integer from 0 to {max_degree} on {grid.name} at level {grid.level}{for_method}; "
            f"got {degree!r}."
        )


class _HarmonicLayer(GridLayer):
    def __init__(self, grid: Grid, degree: int, method: Method, dtype: Any) -> None:
        check_degree(grid, degree, method)
        super().__init__(grid)
        if method == "auto":
            method = "dense" if degree <= get_max_degree(grid, "dense") else "lattice"
        self.degree = int(degree)
        self.method = method
        self.transform: HarmonicTransform = _TRANSFORMS[method](grid, self.degree, dtype or torch.get_default_dtype())

    def extra_repr(self) -> str:
        return f"degree={self.degree}, method={self.method!r}"

    def _analyze(self, x: Tensor) -> Tensor:
        """Map activations to (coefficient rows, batch × channels)."""
        self.check_input(x)
        return self.transform.analyze(to_rows(x).transpose(0, 1).flatten(1))

    def _synthesize(self, coefficients: Tensor) -> Tensor:
        """Map (coefficient rows, batch, channels) to (batch, cells, channels)."""
        values = self.transform.synthesize(coefficients.flatten(1))
        return values.unflatten(1, coefficients.shape[1:]).transpose(0, 1)


class SphereHarmonicAnalysis(_HarmonicLayer):
    """Maps activations to the (batch, channels, (degree + 1)²) coefficients of their real spherical harmonics.

    The coefficient of degree l and order m, with −l ≤ m ≤ l, has the index l(l + 1) + m. Its harmonic varies as
    cos(m × longitude) for m ≥ 0 and as sin(|m| × longitude) for m < 0, has the Condon–Shortley phase, and has a mean
    square of 1 over the sphere. So coefficients have the units of the field, the first is its mean, and their squares
    sum to its mean square. Longitude and latitude are geographic, whatever the grid's orientation.

    Args:
        grid: The grid of the input.
        degree: The maximum degree. On the diamonds it can be 28 at level 4, 57 at level 5, 127 at level 6, 255 at
            level 7 and 511 from level 8. A degree past the grid's limit raises `InputError`, which states the limit.
        method: `"dense"` is an area-weighted least-squares fit, exact for a field with no higher degrees. It needs
            three cells per harmonic, and 8 × cells × (degree + 1)² bytes, up to 1 GiB. `"lattice"` is a quadrature by
            cell area, with an RMS error near 0.2%. Aliasing adds to that near the limit of `degree`, most of all on
            triangular cells, and a warning is printed past 2%. It takes up to 2²³ cells, and needs 384 bytes per
            cell plus 6 × (degree + 1)³ bytes. `"auto"` is `"dense"` wherever that fits. The attribute `method` holds
            the choice.
        device: As for `nn.Conv2d`, like `dtype`.

    Example:
        >>> SphereHarmonicAnalysis(grid, degree=12)(ToFaces(grid)(torch.rand(2, 3, len(grid))))
    """

    def __init__(
        self, grid: Grid, degree: int, *, method: Method = "auto", device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__(grid, degree, method, dtype)
        move_layer(self, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        coefficients = self.transform.pack_coefficients(self._analyze(x))
        return coefficients.unflatten(1, x.shape[:2]).permute(1, 2, 0)


class SphereHarmonicSynthesis(_HarmonicLayer):
    """Maps (batch, channels, (degree + 1)²) coefficients to activations: the harmonic series at each cell's centre.

    Coefficients have the order and normalisation of `SphereHarmonicAnalysis`, which may be on another grid.

    Args:
        grid: The grid of the output.
        degree: The maximum degree, with the limits of `SphereHarmonicAnalysis`.
        method: `"dense"` is exact. `"lattice"` interpolates from an equiangular lattice, with an RMS error near 0.2%.
            `"auto"` chooses as `SphereHarmonicAnalysis` does.
        device: As for `nn.Conv2d`, like `dtype`.

    Example:
        >>> SphereHarmonicSynthesis(grid, degree=12)(torch.randn(2, 3, 13**2))
    """

    def __init__(
        self, grid: Grid, degree: int, *, method: Method = "auto", device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__(grid, degree, method, dtype)
        move_layer(self, device, dtype)

    def forward(self, coefficients: Tensor) -> Tensor:
        harmonic_count = (self.degree + 1) ** 2
        if coefficients.ndim != 3 or coefficients.shape[2] != harmonic_count:
            raise InputError(
                f"coefficients must have the shape (batch, channels, {harmonic_count}) for degree={self.degree}; "
                f"got {tuple(coefficients.shape)}."
            )
        unpacked = self.transform.unpack_coefficients(coefficients.flatten(0, 1).T)
        return from_rows(self._synthesize(unpacked.unflatten(1, coefficients.shape[:2])), self.layout_shape[1])


class SphereSpectralConv(_HarmonicLayer):
    """Mixes the channels of each degree of spherical harmonics by its own matrix, and drops all higher degrees.

    It maps activations to activations. Its receptive field is the whole sphere, and it commutes with every rotation.
    `weight` has the shape (degree + 1, in_channels, out_channels), whatever the grid and the method.

    Args:
        grid: The grid of the input and the output.
        in_channels: As for `nn.Conv2d`, like `out_channels`, `bias`, `device` and `dtype`.
        degree: The maximum degree. On the diamonds it can be 28 at level 4, 57 at level 5, 127 at level 6, 255 at
            level 7 and 511 from level 8.
        method: `"dense"`, `"lattice"` or `"auto"`, as for `SphereHarmonicAnalysis`.

    Example:
        >>> SphereSpectralConv(grid, 16, 32, degree=12)
    """

    def __init__(
        self,
        grid: Grid,
        in_channels: int,
        out_channels: int,
        degree: int = 16,
        bias: bool = True,
        *,
        method: Method = "auto",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        require_min_value("in_channels", in_channels, 1)
        require_min_value("out_channels", out_channels, 1)
        super().__init__(grid, degree, method, dtype)
        self.weight = nn.Parameter(torch.randn(degree + 1, in_channels, out_channels) / in_channels**0.5)
        self.bias = nn.Parameter(torch.zeros(out_channels)) if bias else None
        move_layer(self, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        coefficients = self._analyze(x).unflatten(1, x.shape[:2])
        mixed = self.transform.mix_channels(coefficients, self.weight)
        if self.bias is None:
            rows = self._synthesize(mixed)
        elif self.method == "lattice":
            # The first harmonic is 1 everywhere, so adding the bias to its coefficient saves a pass over the cells.
            mean, anomaly = mixed.split([1, mixed.shape[0] - 1])
            rows = self._synthesize(torch.cat([mean + self.bias.to(mean.dtype), anomaly]))
        else:
            rows = self._synthesize(mixed) + self.bias
        return from_rows(rows, self.layout_shape[1])
