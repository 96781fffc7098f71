"""The data API of `mxnet.gluon`, on gpuloader's engine. See docs/gluon.md."""

from gpuloader.gluon import data

__all__ = ["data"]
