"""Spherical layers and networks. Layers take the grid of their input first.

Between `ToFaces` and `ToCells`, activations are images that hold each cell once, with a true batch axis. So stock
norms, dropout, activations and 1 × 1 convolutions are correct on them. A stock layer that reads neighbours is not.
"""

from icoterra.nn.attention import SphereSwinBlock
from icoterra.nn.conversion.network import convert_to_spherical
from icoterra.nn.convolution import SphereConv
from icoterra.nn.faces import JoinFaces, ToCells, ToFaces, check_one_grid
from icoterra.nn.halo import SphereHalo
from icoterra.nn.losses import SphereCrossEntropyLoss, SphereL1Loss, SphereMSELoss
from icoterra.nn.networks.dense import SphereDenseNet
from icoterra.nn.networks.forecast import SphereForecastNet
from icoterra.nn.networks.lifted import LiftedResNet
from icoterra.nn.networks.operator import SphereSpectralNet
from icoterra.nn.networks.resnet import SphereResNet
from icoterra.nn.networks.swin import SphereDenseSwin, SphereSwin
from icoterra.nn.networks.unet import SphereUNet
from icoterra.nn.pooling import GlobalMeanPool, SphereAvgPool, SphereMaxPool, SphereUpsample
from icoterra.nn.projection import ImageProjection
from icoterra.nn.sampling import FromEquirectangular, FromPoints, ToEquirectangular, ToPoints
from icoterra.nn.shape_aware import SphereShapeConv
from icoterra.nn.spectral import SphereHarmonicAnalysis, SphereHarmonicSynthesis, SphereSpectralConv

__all__ = [
    "FromEquirectangular",
    "FromPoints",
    "GlobalMeanPool",
    "ImageProjection",
    "JoinFaces",
    "LiftedResNet",
    "SphereAvgPool",
    "SphereConv",
    "SphereCrossEntropyLoss",
    "SphereDenseNet",
    "SphereDenseSwin",
    "SphereForecastNet",
    "SphereHalo",
    "SphereHarmonicAnalysis",
    "SphereHarmonicSynthesis",
    "SphereL1Loss",
    "SphereMSELoss",
    "SphereMaxPool",
    "SphereResNet",
    "SphereShapeConv",
    "SphereSpectralConv",
    "SphereSpectralNet",
    "SphereSwin",
    "SphereSwinBlock",
    "SphereUNet",
    "SphereUpsample",
    "ToCells",
    "ToEquirectangular",
    "ToFaces",
    "ToPoints",
    "check_one_grid",
    "convert_to_spherical",
]
