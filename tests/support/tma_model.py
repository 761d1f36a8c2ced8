"""tma.cu and repack.cu, step by step in NumPy, driven only by a plan: its tensor maps, structs and parameters.

It checks the host's geometry where there is no GPU, and skips no tap.
Tensor maps behave as the PTX manual describes them.
"""

from itertools import product

import numpy as np
from numpy_conv import finish


def peel(divisor, number):
    """(quotient, remainder), as divisor.cuh finds them."""
    quotient = ((number * divisor.multiplier >> 32) + number) >> divisor.shift
    return quotient, number - quotient * divisor.value


def digits(number, *divisors):
    """Lowest first, then what is left."""
    found = []
    for divisor in divisors:
        number, digit = peel(divisor, number)
        found.append(digit)
    return *found, number


class Machine:
    def __init__(self, images, element_bytes, workspace_bytes):
        self.element_bytes = element_bytes
        self.memory = {name: image.memory.astype(np.float64) for name, image in images.items()}
        self.memory["y"][:] = np.nan
        self.memory["workspace"] = np.full(workspace_bytes // element_bytes, np.nan)
        self.starts = {name: image.start for name, image in images.items()} | {"workspace": 0}

    def at(self, pointer):
        return self.memory[pointer.role][self.starts[pointer.role] + pointer.offset_bytes // self.element_bytes :]

    def offsets(self, m, coordinates):
        """Element offsets of broadcast coordinates, and which lie inside the tensor."""
        strides = 1, *(stride // self.element_bytes for stride in m.strides_bytes)
        offsets, inside = 0, True
        for at, extent, stride in zip(coordinates, m.extents, strides, strict=True):
            offsets, inside = offsets + at * stride, inside & (at >= 0) & (at < extent)
        return np.where(inside, offsets, 0).reshape(-1, m.box[0]), inside.reshape(-1, m.box[0])

    def box(self, m, *corner):
        steps = m.steps or (1,) * len(m.box)
        ranges = [start + np.arange(0, extent, step) for start, extent, step in zip(corner, m.box, steps, strict=True)]
        return self.offsets(m, np.ix_(*ranges[::-1])[::-1])

    def im2col_run(self, m, channel, start, moved):
        """`start` is (width, ..., image). The walk wraps at the corners."""
        (lower, upper), at, pixels = m.corners, list(start), []
        for _ in range(m.box[1]):
            pixels.append([*(a + b for a, b in zip(at, moved, strict=False)), at[-1]])
            for axis in range(len(at)):
                at[axis] += m.steps[axis + 1]
                if axis == len(lower) or at[axis] < m.extents[axis + 1] + upper[axis]:
                    break
                at[axis] = lower[axis]
        return self.offsets(m, [channel + np.arange(m.box[0]), *np.array(pixels).T[:, :, None]])

    def load(self, m, places):
        offsets, inside = places
        return np.where(inside, self.at(m.pointer)[offsets], 0)

    def repack(self, copy):
        source, target, job = copy.fields["source"], copy.fields["target"], copy.packed()
        chunk = np.arange(job.chunks)[:, None]
        start, *row = digits(chunk, job.row_chunks, *job.extent)
        element = start * (16 // self.element_bytes) + np.arange(16 // self.element_bytes)
        offsets = element + sum(at * stride for at, stride in zip(row, job.stride, strict=True))
        values = np.where(element < job.row_length, self.at(source)[offsets], 0).ravel()
        self.at(target)[: job.parts * values.size] = np.concatenate([values, 0 * values])[: job.parts * values.size]

    def tile_sums(self, launch, k, group, channel, n, origin):
        """[column][channel]"""
        (x_map, w_map), walk = launch.arguments[:2], launch.arguments[5].packed()
        row_bytes, depth = k["ROW_BYTES"], k["K_STEPS"] * 32 // self.element_bytes
        m_extent = 64 * k["M_REPEATS"] * k["WARPGROUPS"]
        columns = m_extent if k["PIXELS_ON_M"] else k["WGMMA_N"]
        if k["RUN_RANK"]:
            *origin, n = digits(origin[0], *walk.run[::-1])
        w, h, d = (origin[i] * walk.stride[2 - i] - walk.padding[2 - i] for i in range(3))
        _, high, wide = walk.taps
        rows = np.arange(columns) // 8 * (walk.octet_pitch // row_bytes) + np.arange(columns) % 8
        sums = np.zeros((columns, k["W_ROWS"]))
        for load in range(walk.loads):
            *tap, chunk = digits(load, *walk.reloaded[::-1])
            moved = [tap[i] * walk.dilation[2 - i].value for i in range(3)]
            first, plane = (
                (0, group) if k["GROUP_AXIS"] and not k["RUN_RANK"] else (group * walk.group_in, d + moved[2])
            )
            first += chunk * depth
            if k["RUN_RANK"]:
                pieces = [self.im2col_run(x_map, first, [*(w, h, d)[: k["RUN_RANK"]], n], moved[: k["RUN_RANK"]])]
            else:
                starts = (w + moved[0] + piece * walk.piece_width for piece in range(k["PIECES"]))
                pieces = [self.box(x_map, first, start, n, h + moved[1], plane) for start in starts]
            patch = np.concatenate([self.load(x_map, piece) for piece in pieces])
            assert patch.size * self.element_bytes == k["PIECES"] * walk.piece_bytes
            slot = np.full((walk.x_slots.bytes // row_bytes, depth), np.nan)
            slot[: len(patch)] = patch[:, :depth]
            for r, q in product(range(k["SHIFTED_HIGH"]), range(k["SHIFTED_WIDE"])):
                row, column = tap[1] + r * walk.reloaded[1].value, tap[0] + q * walk.reloaded[2].value
                if row >= high or column >= wide:
                    assert k["RAGGED"]
                    continue
                index = (tap[2] * high + row) * wide + column
                planes = self.load(w_map, self.box(w_map, chunk * depth, index, channel, 0))
                assert planes.size * self.element_bytes <= walk.w_slots.bytes
                weights = planes.reshape(-1, k["W_ROWS"], planes.shape[1]).sum(axis=0)[:, :depth]
                sums += slot[rows + (r * walk.shift_down + q * walk.shift_across) // row_bytes] @ weights.T
        taps, gap = k["TAPS_ON_N"], walk.dilation[2].value
        return sum(np.roll(sums[:, tap::taps], -tap * gap, axis=0) for tap in range(taps))

    def convolve(self, problem, launch):
        _, _, (y_map, *residual_map), epilogue, tiles, *_ = launch.arguments
        e, t = epilogue.fields, tiles.packed()
        k = dict(launch.binary.parameters)
        tile_channels = k["WGMMA_N"] if k["PIXELS_ON_M"] else 64 * k["M_REPEATS"] * k["WARPGROUPS"]
        for tile in range(t.count):
            channel, group, boxes = digits(tile // k["W_MULTICAST"], t.channel_tiles, t.groups)
            d, w, h, n = digits(boxes * k["W_MULTICAST"] + tile % k["W_MULTICAST"], t.deep, t.across, t.down)
            assert k["TILES_BY_GROUP"] or not group
            channel, w, h, n = channel * tile_channels, w * t.width, h * t.height, n * t.images.value
            overall = group * t.out_channels + channel
            sums = self.tile_sums(launch, k, group, overall, n, (w, h, d))[:, : t.out_channels - channel]
            terms = {role: self.at(e[role])[overall:][: sums.shape[1]] for role in ("scale", "bias") if e[role]}
            if k["TMA_STORES"]:
                start, plane = (channel, group) if k["GROUP_AXIS"] else (overall, d)
                corners = [(start + first, w, n, h, plane) for first in range(0, sums.shape[1], y_map.box[0])]
                for m in residual_map:
                    staged = np.hstack([self.load(m, self.box(m, *corner)) for corner in corners])[: len(sums)]
                    terms["residual"] = np.pad(staged[:, : sums.shape[1]], [(0, len(sums) - len(staged)), (0, 0)])
                values = finish(problem, sums, e["negative_slope"], **terms)
                for corner in corners:
                    offsets, inside = self.box(y_map, *corner)
                    column, within = np.nonzero(inside)
                    self.at(y_map.pointer)[offsets[inside]] = values[column, corner[0] - start + within]
                continue
            for column, values in enumerate(sums):
                across, image, down = digits(column, t.pitch, t.images)
                in_tile = across < t.width and down < t.height
                if in_tile and w + across < t.out_width and h + down < t.out_height and n + image < t.batch:
                    pixel = (((n + image) * t.deep.value + d) * t.out_height + h + down) * t.out_width + w + across
                    if e["residual"]:
                        terms["residual"] = self.at(e["residual"])[pixel * e["residual_pitch"] + overall :][
                            : len(values)
                        ]
                    finished = finish(problem, values, e["negative_slope"], **terms)
                    self.at(tiles.fields["y"])[pixel * t.y_pitch + overall :][: len(values)] = finished


def run_plan(case, plan, images):
    """The memory of y."""
    machine = Machine(images, case.element_bytes, plan.workspace_bytes)
    *copies, convolution = plan.launches
    for copy in (argument for launch in copies for argument in launch.arguments if argument.fields):
        machine.repack(copy)
    machine.convolve(case.problem, convolution)
    return machine.memory["y"].astype(images["y"].memory.dtype)
