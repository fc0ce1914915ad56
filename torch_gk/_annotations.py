"""Reads what Dynamo and the user have noted on a node."""

from collections.abc import Mapping
from typing import Any

from torch import fx


def example(node: fx.Node) -> Any:
    """The fake value of a node of Dynamo's graph, if it has one."""
    return node.meta.get("example_value")


def is_kept(meta: Mapping[str, Any]) -> bool:
    """Whether the user has asked to keep the op out of kernels."""
    return bool(meta.get("custom", {}).get("gk_keep"))
