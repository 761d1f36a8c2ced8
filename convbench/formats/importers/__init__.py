"""Problems from other tools: ONNX models, and MIOpenDriver and cutlass_profiler command lines."""

from convbench.formats.importers.imported import Imported, Skipped

__all__ = ["Imported", "Skipped"]
