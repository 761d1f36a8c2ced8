"""What a plug-in imports to put a kernel of its own into `plan`, `sweep` and `run`: see docs/plugins.md."""

from convbench.plan.case import Case, require
from convbench.plan.kernel import Description
from convbench.plan.launch import Plan, TensorMap
from convbench.plan.structs import Pointer, StructType
from convbench.plugin.kernel import PluginKernel as Kernel
from convbench.plugin.launches import launch

__all__ = ["Case", "Description", "Kernel", "Plan", "Pointer", "StructType", "TensorMap", "launch", "require"]
