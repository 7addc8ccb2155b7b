"""Prepares one pass over a problem: its blocks, its parts, the threads' tasks and their scratch."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ..._jit.compiler import Target
from ..._jit.flat import adding_up, clearing
from ..._jit.program import ABSENT, Span, Step, whole_lines
from ..problem import Problem
from . import passes
from .blocks import Axis, Blocks, Images, cut
from .chunks import Parts, Use, Way, divide
from .multiply import tile_of
from .planes import Ending
from .weights import weights_of

# A block's planes should stay in L2, but it needs enough pixels to make its halo a small cost.
BLOCK_FLOATS, SMALLEST_BLOCK, LARGEST_BLOCK = 98304, 600, 2048
FEW_PIXELS = 96  # With fewer for each thread, the threads divide the channels.
STRETCH = 32  # The weights' gradient adds up a sum's lanes once for so many vectors.


class Schedule:
    """`formats` say whether x and y are channels-last. With `halves`, y is after a max-pool."""

    def __init__(
        self,
        problem: Problem,
        formats: tuple[bool, bool],
        target: Target,
        threads: int,
        halves: bool = False,
    ) -> None:
        self.problem, self.formats, self.target, self.threads = problem, formats, target, threads
        self.plan = plan = problem.plan
        sides = zip(problem.in_size, problem.out_size, problem.stride, problem.padding, strict=True)
        axes = [Axis(n, m, plan.kernel_size, plan.dilation, *window) for n, m, *window in sides]
        if halves:
            axes = [axis._replace(outputs=axis.outputs // 2 * 2) for axis in axes]
        elif all(axis == Axis(axis.inputs, axis.inputs, 1, plan.dilation) for axis in axes):
            pixels = math.prod(problem.in_size)  # Each stands alone, so an image is one long row.
            axes = [Axis(1, 1), Axis(pixels, pixels)]
        self.axes, self.pixels = tuple(axes), problem.batch * math.prod(problem.out_size)
        self.x = Images.of(plan.groups * plan.in_size, [a.inputs for a in axes], formats[0])
        self.y = Images.of(plan.groups * plan.out_size, [a.outputs for a in axes], formats[1])
        if halves:
            self.y = Images(self.y.channels, tuple(a.outputs // 2 for a in axes), False, True)
        self._input, self._output = (
            Way(False, self.x.format(axes[-1].stride)),
            Way(True, self.y.format()),
        )

    def forward(
        self,
        x: Span,
        y: Span,
        weights: Span,
        bias: Span | None = None,
        residual: Span | None = None,
        rectifies: bool = False,
    ) -> list[Step]:
        ending = Ending(bias is not None, residual is not None, rectifies)
        ways = self._input, self._output._replace(stores=ending)
        parts, blocks, threads = self._divided("forward", ways)
        operands = [x, y, weights, bias or ABSENT, residual or ABSENT]
        shares = _joined(_singly(blocks), 4 * threads - 3 * (threads == 1))
        return [self._step("forward", parts, blocks, shares, operands)]

    def backward(self, x: Span, y: Span, weights: Span) -> list[Step]:
        fresh, adding = (self._input._replace(stores=Ending(has_addend=a)) for a in (False, True))
        parts, blocks, threads = self._divided("backward", (fresh, self._output, adding))
        is_covered = all(axis.reads_all for axis in self.axes)
        steps = [] if is_covered else [clearing(x, self.target, self.threads)]
        for strips in blocks.rounds:
            shares = _joined(strips, 4 * threads) if len(blocks.rounds) == 1 else strips
            steps.append(self._step("backward", parts, blocks, shares, [x, y, weights]))
        return steps

    def sums(self, x: Span, y: Span, spare: Span, *convolving: Span) -> tuple[list[Step], Span]:
        """The gradient of the packed weights, in the scratch after `spare`.

        Threads divide the channels of a large filter, and the pixels of a small one. Each share of
        the pixels has its own copy of the sums, and the copies are added in a fixed order.
        """
        use: Use = "both" if convolving else "weight_gradient"
        ways = self._input, self._output, self._output._replace(stores=Ending())
        weights = weights_of(self.plan)
        parts, blocks, threads = self._divided(
            use, ways[: 2 + bool(convolving)], weights.per_group >> 18
        )
        shares = _joined(_singly(blocks), threads)
        copies = spare.next(len(shares) * weights.count)
        step = self._step(use, parts, blocks, shares, [x, y, copies, *convolving])
        total = copies._replace(length=weights.count)
        return [step, *adding_up(copies, len(shares), self.target, self.threads)], total

    def _divided(
        self, use: Use, ways: tuple[Way, ...], least: int = 1
    ) -> tuple[Parts, Blocks, int]:
        """The last is the number of threads that each part has for its blocks."""
        count = min(max(least, 1, self.threads // max(1, self.pixels // FEW_PIXELS)), self.threads)
        per_group = -(-count // self.plan.groups)
        parts = divide(self.plan, use, ways, per_group, self.target, self.axes[-1].is_plain)
        threads = -(-self.threads // len(parts.parts)) if count > 1 else self.threads
        phases = math.prod(axis.phases for axis in self.axes)
        has_halo = phases == 1 and any(axis.halo for axis in self.axes)
        smallest = SMALLEST_BLOCK if has_halo else FEW_PIXELS * (1 + (phases <= 4))
        most = min(
            max(BLOCK_FLOATS // (phases * parts.inputs + parts.slots), smallest), LARGEST_BLOCK
        )
        shape = self.axes, self.problem.batch, (self.x, self.y), most
        return parts, cut(*shape, threads, self.target.lanes, use == "backward"), threads

    def _step(
        self, use: Use, parts: Parts, blocks: Blocks, shares: Sequence[range], operands: list[Span]
    ) -> Step:
        count, width = len(parts.parts), self.target.lanes
        pieces = min(count, -(-self.threads // len(shares)))
        ends = np.arange(pieces + 1) * count // pieces
        tasks = passes.Task.table(
            first_block=[[share.start] for share in shares],
            end_block=[[share.stop] for share in shares],
            first_part=ends[:-1],
            end_part=ends[1:],
            sums=np.arange(len(shares))[:, None] * weights_of(self.plan).count,
        )
        if correlates := use in ("weight_gradient", "both"):
            code = passes.weight_gradient.compile(self.target, convolves=use == "both")
            vectors = min(blocks.output_spacing // width, STRETCH)
        else:
            code = (passes.forward if use == "forward" else passes.backward).compile(self.target)
            vectors = tile_of(self.target).vectors
        sides = (
            (self.x, parts.inputs, blocks.spacing),
            (self.y, parts.outputs, blocks.output_spacing),
        )
        margin, slots = whole_lines(blocks.margin), parts.slots * blocks.output_spacing
        sizes = {
            "planes": 2 * margin + parts.inputs * blocks.spacing,
            "terms": vectors * parts.term_step,
            "slots": slots * (use != "weight_gradient"),
            "spread": slots * correlates,
            "copy": max(t.channels_last * (n + -n % width) * spacing for t, n, spacing in sides),
            "work": whole_lines(parts.work + vectors * parts.patches),
        }
        job = passes.Job.of(
            tasks=tasks,
            blocks=blocks.blocks,
            layouts=blocks.layouts,
            parts=parts.parts,
            sizes=passes.Sizes.of(margin=margin, **sizes),
            stretch=vectors,
            is_one_pixel=self.pixels == 1,
        )
        return Step(code, job, len(tasks), self.threads, operands, sum(sizes.values()))


def _singly(blocks: Blocks) -> list[range]:
    return [range(i, i + 1) for i in range(len(blocks.blocks))]


def _joined(ranges: Sequence[range], most: int) -> list[range]:
    """Ranges that follow each other, joined into at most so many."""
    count = min(len(ranges), most)
    ends = [len(ranges) * i // count for i in range(count + 1)]
    return [range(ranges[a].start, ranges[b - 1].stop) for a, b in itertools.pairwise(ends)]
