"""Turn a model that takes graphs into a program of plain tensors, which runs without khop."""

from khop.exporting.exported import ExportedModel, export

__all__ = ["ExportedModel", "export"]
