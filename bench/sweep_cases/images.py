"""Resizing, warping, and the operators of object detection."""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

from sweep_cases.case import PIXELS, SINGLE, Case, data, derived, fresh, indices, uniform
from sweep_cases.layers import channels_last
from topi import image, nn, vision


def resizing(pick):
    c, side = pick((2, 8), (32, 64))
    maps, photo = data(1, c, side, side), data(1, 3, 10 * side, 10 * side)
    methods = {"nearest": ("nearest_neighbor", "asymmetric"), "bilinear": ("linear",), "bicubic": ("cubic",)}
    for mode, options in methods.items():
        for variant, x, size in [("up", maps, 2 * side), ("down", photo, 4 * side)]:
            yield Case(
                f"image.resize/{mode}_{variant}",
                [x],
                lambda x, n=size, o=options: image.resize(x, (n, n), None, *o),
                partial(F.interpolate, size=size, mode=mode),
                dtypes=PIXELS if mode == "nearest" else SINGLE,
            )
    size = 4 * side
    bilinear = partial(F.interpolate, size=size, mode="bilinear")
    yield Case(
        "image.resize/antialias",
        [photo],
        lambda x: image.resize(x, (size, size), bicubic_exclude=1, antialias=True),
        partial(bilinear, antialias=True),
    )
    for variant, shape in {"nhwc": (1, 2 * side, 2 * side, c // 2), "rgb": (1, 10 * side, 10 * side, 3)}.items():
        yield Case(
            f"image.resize2d/{variant}",
            [data(*shape)],
            lambda x: image.resize2d(x, None, (size, size), "NHWC"),
            channels_last(bilinear),
        )
    yield Case(
        "image.resize2d/bytes",
        [photo],
        lambda x: image.resize2d(x, None, (size, size), out_dtype="float32"),
        lambda x: bilinear(x.float()),
        dtypes=("uint8",),
    )
    yield Case(
        "image.resize1d",
        [data(1, c, side * side)],
        lambda x: image.resize1d(x, None, (2 * side * side,)),
        partial(F.interpolate, scale_factor=2, mode="linear"),
    )
    yield Case(
        "image.resize3d",
        [data(1, 4, *[side // 2] * 3)],
        lambda x: image.resize3d(x, None, (side,) * 3),
        partial(F.interpolate, size=side, mode="trilinear"),
        aliases="nn.upsampling3d",
    )
    yield Case(
        "nn.upsampling",
        [maps],
        lambda x: nn.upsampling(x, 2, 2, method="bilinear", align_corners=True),
        partial(F.interpolate, scale_factor=2, mode="bilinear", align_corners=True),
    )


def warping(pick):
    c, side = pick((2, 8), (16, 128))
    maps = data(1, c, side, side)
    yield Case(
        "image.affine_grid",
        [data(c, 2, 3)],
        lambda x: image.affine_grid(x, (side, side)),
        lambda x: fresh(F.affine_grid(x, (c, 1, side, side), True).movedim(3, 1)),
    )
    for mode in ("nearest", "bilinear", "bicubic"):
        yield Case(
            f"image.grid_sample/{mode}",
            [maps, uniform(-1.1, 1.1, 1, 2, side, side)],
            lambda x, grid, mode=mode: image.grid_sample(x, grid, mode),
            lambda x, grid, mode=mode: F.grid_sample(x, grid.movedim(1, 3), mode, align_corners=True),
        )

    def dilation(x, kernel):
        windows = x.unfold(2, 3, 1).unfold(3, 3, 1)
        return torch.stack([windows[..., i, j] + kernel[:, i, j, None, None] for i in range(3) for j in range(3)]).amax(
            0
        )

    yield Case(
        "image.dilation2d_nchw",
        [maps, data(c, 3, 3)],
        lambda x, kernel: image.dilation2d_nchw(x, kernel, 1, 0, 1),
        dilation,
    )
    yield Case(
        "image.dilation2d_nhwc",
        [data(1, side, side, c), data(3, 3, c)],
        lambda x, kernel: image.dilation2d_nhwc(x, kernel, 1, 0, 1),
        channels_last(lambda x, kernel: dilation(x, kernel.movedim(2, 0))),
    )


def sample_boxes(x, corners, steps):
    """Bilinear samples of one image at the fractions `steps` of each box. Corners are (x, y, x, y), from 0 to 1."""
    xs, ys = (torch.lerp(corners[:, n, None], corners[:, n + 2, None], steps) * 2 - 1 for n in (0, 1))
    grid = torch.stack(torch.broadcast_tensors(xs[:, None], ys[:, :, None]), -1)
    return F.grid_sample(x.expand(len(corners), -1, -1, -1), grid, align_corners=True)


def boxes(scale, *shape):
    """Corners within [0, scale], the low one first."""
    return derived(lambda x: (x + np.float32([0, 0, 0.5, 0.5])) * scale, uniform(0.05, 0.45, *shape, 4))


def regions(pick):
    c, side, count = pick((4, 16, 2), (128, 50, 64))
    maps = data(1, c, side, side)
    rois = derived(lambda corners: np.pad(corners, ((0, 0), (1, 0))), boxes(side - 1, count))

    def align(x, rois):
        return F.avg_pool2d(sample_boxes(x, rois[:, 1:] / (side - 1), (torch.arange(14) + 0.5) / 14), 2)

    yield Case(
        "vision.roi_align",
        [maps, rois],
        lambda *xs: vision.roi_align(*xs, 7, 1.0, "avg", 2),
        align,
        aliases="vision.roi_align_nchw",
    )
    yield Case(
        "vision.roi_align_nhwc",
        [data(1, side, side, c), rois],
        lambda *xs: vision.roi_align_nhwc(*xs, 7, 1.0, "avg", 2),
        channels_last(align),
    )
    yield Case("vision.roi_align/adaptive", [maps, rois], lambda *xs: vision.roi_align(*xs, 7, 1.0))

    def pool(x, rois):
        corners = (rois[:, 1:] + 0.5).int().tolist()
        return torch.cat([F.adaptive_max_pool2d(x[..., y1 : y2 + 1, x1 : x2 + 1], 8) for x1, y1, x2, y2 in corners])

    yield Case(
        "vision.roi_pool", [maps, rois], lambda *xs: vision.roi_pool(*xs, 8, 1.0), pool, aliases="vision.roi_pool_nchw"
    )
    yield Case(
        "image.crop_and_resize",
        [maps, boxes(1, count), indices(1, count)],
        lambda *xs: image.crop_and_resize(*xs, (14, 14)),
        lambda x, corners, _: sample_boxes(x, corners[:, [1, 0, 3, 2]], torch.linspace(0, 1, 14)),
    )


def detection(pick):
    classes, count = pick((3, 16), (20, 2000))

    def decode(scores, shifts, anchors):
        shifts, low, high = shifts.view(1, -1, 4), anchors[..., :2], anchors[..., 2:]
        centre = (low + high) / 2 + shifts[..., :2] * 0.1 * (high - low)
        half = (shifts[..., 2:] * 0.2).exp() * (high - low) / 2
        return torch.cat(((centre - half).flip(2), (centre + half).flip(2)), 2), scores.softmax(1)

    yield Case(
        "vision.multibox_transform_loc",
        [data(1, classes, 4 * count), data(1, 16 * count), boxes(1, 1, 4 * count)],
        lambda *xs: vision.multibox_transform_loc(*xs, (0.1, 0.1, 0.2, 0.2)),
        decode,
    )
    scored = derived(lambda corners: np.concatenate((corners[:, ::-1, :1], corners), 2), boxes(1, 1, count))
    yield Case("vision.get_valid_counts", [scored], lambda x: vision.get_valid_counts(x, 0.25, -1, 0))

    def suppress(x):
        counts, valid, places = vision.get_valid_counts(x, 0, -1, 0)
        return vision.non_max_suppression(valid, counts, places, coord_start=1, score_index=0, id_index=-1)

    yield Case("vision.non_max_suppression", [scored], suppress)
    yield Case(
        "vision.all_class_non_max_suppression",
        [boxes(1, 1, count), uniform(0, 1, 1, classes, count)],
        lambda *xs: vision.all_class_non_max_suppression(*xs, 100, 0.5, 0.5),
    )


def cases(pick):
    for family in (resizing, warping, regions, detection):
        yield from family(pick)
