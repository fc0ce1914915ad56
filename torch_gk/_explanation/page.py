"""A report as a web page.

Graphviz only places boxes of a given size. All text goes through the template, which escapes it.
"""

import textwrap
from dataclasses import dataclass

import jinja2
import pygraphviz

from .report import Report, byte_size, duration, work_of
from .steps import Fallback, Graph, Group, Kernel

_CHARACTER_WIDTH, _LINE_HEIGHT, _PADDING = 7.3, 15, 6
_POINTS_PER_INCH = 72
# A mask that every layer reads would otherwise fill the page with lines.
_MAX_ARROWS = 6


@dataclass
class _Box:
    step: Kernel | Fallback
    label: list[str]
    x: float = 0
    y: float = 0

    @property
    def width(self) -> float:
        return max(map(len, self.label)) * _CHARACTER_WIDTH + 3 * _PADDING

    @property
    def height(self) -> float:
        return len(self.label) * _LINE_HEIGHT + 2 * _PADDING


class _Drawing:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.boxes = {step: _Box(step, _label(step)) for step in graph.steps}
        edges = []
        for index, box in enumerate(self.boxes.values()):
            readers = graph.readers[index]
            if len(readers) > _MAX_ARROWS:
                box.label.insert(-1, f"(read by {len(readers)} steps)")
                readers = readers[:1]
            edges += [(index, reader) for reader in readers]
        self._lay_out(edges)

    def _lay_out(self, edges: list[tuple[int, int]]) -> None:
        layout = pygraphviz.AGraph(directed=True, ranksep=0.25, nodesep=0.25, nslimit=4)
        layout.node_attr.update(shape="box", label="", fixedsize=True)
        layout.edge_attr.update(arrowhead="none")
        for index, box in enumerate(self.boxes.values()):
            width, height = box.width / _POINTS_PER_INCH, box.height / _POINTS_PER_INCH
            layout.add_node(index, width=width, height=height)
        layout.add_edges_from(edges)
        layout.layout("dot")

        self.width, self.height = map(float, layout.graph_attr["bb"].split(",")[2:])
        for index, box in enumerate(self.boxes.values()):
            box.x, box.y = self._point(layout.get_node(index).attr["pos"])
        self.paths = [self._path(edge.attr["pos"]) for edge in layout.edges()]

    def _point(self, text: str) -> tuple[float, float]:
        x, y = map(float, text.split(","))
        return x, round(self.height - y, 1)

    def _path(self, spline: str) -> str:
        start, *controls = ("{},{}".format(*self._point(text)) for text in spline.split())
        return f"M{start} C{' '.join(controls)}"


def _label(step: Kernel | Fallback) -> list[str]:
    types = textwrap.shorten(
        ", ".join([duration(step.seconds), *step.types]), 34, placeholder=" ..."
    )
    return [*textwrap.wrap(step.summary, 34, max_lines=3, placeholder=" ..."), types]


def render(name: str, report: Report, graphs: list[Graph], groups: list[Group]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"byte_size": byte_size, "duration": duration, "work": work_of}
    # The golden angle keeps the hues of any number of groups apart.
    hues = {
        step: (205 + 137 * index) % 360
        for index, group in enumerate(groups)
        for step in group.steps
        if isinstance(step, Kernel)
    }
    steps = (step for graph in graphs for step in graph.steps)
    return environment.get_template("page.html").render(
        name=name,
        report=report,
        groups=groups,
        hues=hues,
        drawings=[_Drawing(graph) for graph in graphs],
        ids={step: f"step-{number}" for number, step in enumerate(steps)},
        line_height=_LINE_HEIGHT,
    )
