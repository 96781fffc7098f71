"""Ops on any column, with the names and arguments of `mindspore.dataset.transforms`."""

from gpuloader.ops.choice import RandomApply, RandomChoice, Views
from gpuloader.ops.compose import Compose
from gpuloader.ops.labels import OneHot
from gpuloader.ops.values import TypeCast

__all__ = ["Compose", "OneHot", "RandomApply", "RandomChoice", "TypeCast", "Views"]
