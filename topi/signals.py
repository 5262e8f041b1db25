"""Fourier transforms, as products with small matrices of roots of unity."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import te
from topi._checks import Checks

Complex = tuple[te.Expr, te.Expr | None]  # None is an imaginary part that is known to be zero
Signal = Callable[..., Complex]  # the value at an index whose last position is time or frequency

_LONGEST_DIRECT = 32  # a longer transform is split where its length has a factor
_LONGEST_TABULATED = 1024  # a longer one reads its matrix from one row of roots


def _stored(shape: Sequence[te.Size], signal: Signal, name: str) -> Signal:
    real = te.compute(shape, lambda *i: signal(*i)[0], name=f"{name}.re")
    imaginary = te.compute(shape, lambda *i: signal(*i)[1], name=f"{name}.im")
    return lambda *i: (real[i], imaginary[i])


def _times(a: Complex, b: Complex) -> Complex:
    if a[1] is None:
        return a[0] * b[0], a[0] * b[1]
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _roots(shape: Sequence[te.Size], period: te.Size, sign: int, dtype: str) -> Signal:
    """`exp(sign * 2 pi i * j * k / period)` at `(j, k)`. The tables read no input, so they are computed once."""

    def root(power: te.Expr) -> Complex:
        angle = sign * 2 * math.pi * power.astype("float64") / te.const(period, "float64")
        return te.cos(angle).astype(dtype), te.sin(angle).astype(dtype)

    size = math.prod(shape)  # type: ignore[type-var]
    if isinstance(size, int) and size <= _LONGEST_TABULATED**2:
        return _stored(shape, lambda j, k: root(j * k % period), "roots")
    row = _stored((period,), root, "roots")
    return lambda j, k: row(j * k % period)


def _radix(length: te.Size) -> int | None:
    """The factor to split off a transform: the one nearest to 8."""
    if not isinstance(length, int) or length <= _LONGEST_DIRECT:
        return None
    factors = [factor for factor in range(2, math.isqrt(length) + 1) if length % factor == 0]
    return min(factors, key=lambda factor: abs(math.log2(factor) - 3), default=None)


def _transform(shape: Sequence[te.Size], signal: Signal, sign: int, dtype: str) -> Signal:
    """The unscaled transform along the last axis, by Cooley and Tukey's splitting."""
    *batch, length = shape
    radix = _radix(length)
    size = radix or length
    matrix, j = _roots((size, size), size, sign, dtype), te.reduce_axis((0, size), name="j")

    def summed(value: Complex, frequency: te.Expr) -> Complex:
        real, imaginary = _times(value, matrix(j, frequency))
        return te.sum(real, axis=j), te.sum(imaginary, axis=j)

    if radix is None:
        return _stored(shape, lambda *i: summed(signal(*i[:-1], j), i[-1]), "spectrum")
    rest = length // radix
    folded, twiddles = (*batch, radix, rest), _roots((radix, rest), length, sign, dtype)
    columns = _stored(folded, lambda *i: summed(signal(*i[:-2], j * rest + i[-1]), i[-2]), "columns")
    turned = _stored(folded, lambda *i: _times(columns(*i), twiddles(*i[-2:])), "turned")
    rows = _transform(folded, turned, sign, dtype)
    return lambda *i: rows(*i[:-1], i[-1] % radix, i[-1] // radix)


def dft(re_data: te.Tensor, im_data: te.Tensor, inverse: bool) -> list[te.Tensor]:
    """The real and imaginary parts of NumPy's `fft` along the last axis, or of `ifft` with `inverse`.

    A static length with small factors takes O(n log n) steps; a prime or symbolic one takes O(n * n).
    """
    check = Checks("dft", re_data=re_data, im_data=im_data)
    check.min_rank("re_data", 1)
    check.shape("im_data", re_data.shape)
    shape, dtype = re_data.shape, te.result_type(re_data, im_data, 1.0)
    wide = te.accumulator_dtype(dtype)
    spectrum = _transform(
        shape, lambda *i: (re_data[i].astype(wide), im_data[i].astype(wide)), 1 if inverse else -1, wide
    )
    scale = 1 / te.const(shape[-1] if inverse else 1, wide)
    return [
        check.done(te.compute(shape, lambda *i: (spectrum(*i)[part] * scale).astype(dtype), name=name))
        for part, name in enumerate(("dft.re", "dft.im"))
    ]


def stft(
    data: te.Tensor,
    n_fft: int,
    hop_length: int,
    win_length: int,
    window: te.Tensor | None,
    normalized: bool,
    onesided: bool,
    output_shape: Any,
) -> te.Tensor:
    """PyTorch's `stft` with `center=False`: from `(..., time)` to `(..., frequency, frame, 2)`, real part first.

    A window shorter than `n_fft` is centred in the frame, and None is a window of ones. `output_shape` may be None.
    """
    check = Checks("stft", data=data)
    check.optional(window=window)
    check.min_rank("data", 1)
    size, hop = check.whole("n_fft", n_fft, 1), check.whole("hop_length", hop_length, 1)
    width = check.whole("win_length", win_length, 1)
    *batch, length = data.shape
    check.that(width <= size, f"win_length {width} is more than n_fft {size}")
    check.that(size <= length, f"n_fft {size} is more than the length of data")
    if window is not None:
        width = size if te.same_shape(window.shape, (size,)) else width  # it may come padded
        check.shape("window", (width,))
    frames = (length - size) // hop + 1
    shape = (*batch, size // 2 + 1 if onesided else size, frames, 2)
    if output_shape is not None:
        check.same_shape(check.sizes("output_shape", output_shape), shape, "output_shape")
    dtype = te.result_type(data, 1.0)
    wide, margin = te.accumulator_dtype(dtype), (size - width) // 2

    def weight(t: te.Expr) -> te.Expr:
        value = te.const(1 if window is None else window[t - margin], wide) * (size**-0.5 if normalized else 1)
        return te.if_then_else(te.all(t >= margin, t < margin + width), value, 0)

    weights = te.compute((size,), weight, name="weights")

    def windowed(*i: te.Expr) -> Complex:
        return data[(*i[:-2], i[-2] * hop + i[-1])].astype(wide) * weights[i[-1]], None

    spectrum = _transform((*batch, frames, size), windowed, -1, wide)

    def element(*i: te.Expr) -> te.Expr:
        return te.if_then_else(i[-1] == 0, *spectrum(*i[:-3], i[-2], i[-3])).astype(dtype)

    return check.done(te.compute(shape, element, name="stft"))
