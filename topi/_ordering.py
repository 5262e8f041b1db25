"""Stable orders of rows of integer keys, which sorting and selection are made of.

No method branches on a key, so no input is slow.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

import te
from topi._indexing import replace
from topi.creation import full

Keys = Callable[..., te.Expr]  # the key at an index whose last position runs along the row

_LONGEST_COUNTED_ROW = 160  # keys of 32 bits; comparing all pairs takes as long as the radix passes about here
_SHORTEST_WIDE_DIGIT_ROW = 1 << 13  # long enough to pay for 2048 counters per pass
_BATCH = 4  # items that are read together


def _bits(dtype: str) -> int:
    return 16 if dtype == "bfloat16" else np.dtype(dtype).itemsize * 8


def sort_key(x: te.Expr, is_ascend: bool) -> te.Expr:
    """A signed integer that orders as `x` should. NaN is above every number, and the two zeros are equal."""
    dtype = f"int{_bits(x.dtype)}"
    if te.is_float(x.dtype):
        bits, highest = te.reinterpret(dtype, x), te.max_value(dtype)
        key = te.if_then_else(te.isnan(x), highest, te.if_then_else(bits < 0, te.min_value(dtype) - bits, bits))
    else:
        key = x.astype(dtype) ^ te.min_value(dtype) if x.dtype.startswith("u") else x.astype(dtype)
    return key if is_ascend else ~key


def _order_by_counting(keys: te.Tensor) -> te.Tensor:
    """The place of a key is the number of keys that go before it. All pairs are compared, a vector at a time."""
    j = te.reduce_axis((0, keys.shape[-1]), name="j")

    def place(*i: te.Expr) -> te.Expr:
        own, other = keys[i], keys[(*i[:-1], j)]
        is_earlier = j.astype("int32") < i[-1].astype("int32")
        return te.sum(((other < own) | ((other == own) & is_earlier)).astype("int32"), axis=j)

    places = te.compute(keys.shape, place, name="place")
    empty = full(keys.shape, "int32", 0)
    return te.scatter(empty, keys.shape, lambda *i: ((*i[:-1], places[i]), i[-1]), "set", name="order")


def _order_by_radix(shape: te.Shape, key: Keys, bits: int) -> te.Tensor:
    """A radix sort from the lowest digit up. An item holds 32 bits of a key above the key's position."""
    length = shape[-1]
    width = 11 if bits >= 32 and isinstance(length, int) and length >= _SHORTEST_WIDE_DIGIT_ROW else 8
    passes = math.ceil(min(bits, 32) / width)

    def digit(item: te.Expr, number: te.Expr | int) -> te.Expr:
        return (item >> te.const(32 + number * width, "uint64")) & ((1 << width) - 1)

    def batches(b: te.Builder, items: te.Array, side: te.Expr) -> Iterator[list[te.Expr]]:
        """Loops over the items, reading several before any is used: a read may have to wait for earlier writes."""
        with b.for_range(length // _BATCH) as i:
            yield [b.let(items[side, i * _BATCH + n], "item") for n in range(_BATCH)]
        with b.for_range(length // _BATCH * _BATCH, length) as i:
            yield [b.let(items[side, i], "item")]

    def sort_items(b: te.Builder, items: te.Array, side: te.Array) -> None:
        """Sort `items[side]`. Each pass moves them to the other side."""
        counts = b.array((passes, 1 << width), "uint32", name="counts")
        for batch in batches(b, items, b.let(side.value & 1, "source")):
            for item, each in itertools.product(batch, range(passes)):
                counts[each, digit(item, each)] += 1
        with b.for_range(passes, name="number") as number:
            source = b.let(side.value & 1, "source")
            with b.if_scope(te.all(length > 0, counts[number, digit(items[source, 0], number)] != length)):
                total = b.variable(0, "uint32", name="total")
                with b.for_range(1 << width, name="digit") as value:
                    held = b.let(counts[number, value], "held")
                    counts[number, value] = total.value
                    total.value += held
                for batch in batches(b, items, source):
                    places = []
                    for item in batch:
                        places.append(b.let(counts[number, digit(item, number)], "place"))
                        counts[number, digit(item, number)] = places[-1] + 1
                    for item, place in zip(batch, places):
                        items[1 - source, place] = item
                side.value = 1 - source

    def sort_row(b: te.Builder, out: te.Array, *row: te.Expr) -> None:
        items, side = b.array((2, length), "uint64", name="items"), b.variable(0, name="side")
        for shift in range(0, bits, 32):
            with b.for_range(length) as i:
                at = items[side.value & 1, i].astype("uint32") if shift else i
                unsigned = key(*row, at).astype(f"uint{bits}") ^ (1 << (bits - 1))
                items[side.value & 1, i] = unsigned.astype("uint64") >> shift << 32 | at.astype("uint64")
            sort_items(b, items, side)
        with b.for_range(length) as i:
            out[(*row, i)] = items[side.value & 1, i]

    return te.program(full(shape, "int32", 0), shape[:-1], sort_row, name="order")


def order(shape: Sequence[te.Size], key: Keys) -> te.Tensor:
    """The int32 positions that put each row in rising order. Equal keys keep their order."""
    keys = te.compute(shape, key, name="key")
    length, bits = keys.shape[-1], _bits(keys.dtype)
    if isinstance(length, int) and length <= _LONGEST_COUNTED_ROW * min(bits, 32) // 32:
        return _order_by_counting(keys)
    return _order_by_radix(keys.shape, key, bits)


def smallest(shape: Sequence[te.Size], key: Keys, k: te.Size) -> Keys:
    """The first `k` positions of `order`, as a function of the row and the place.

    The `k` smallest keys lie in the `k` blocks with the smallest minima, so only those blocks are sorted.
    """
    *rows, length = shape
    if not isinstance(k, int):
        return order(shape, key)
    block = 1 << ((length // max(k, 1)).bit_length() // 2) if isinstance(length, int) else 32
    if isinstance(length, int) and 3 * (length // block + k + k * block) >= 2 * length:  # little would be saved
        return order(shape, key)

    def padded(row: Sequence[te.Expr], at: te.Expr) -> te.Expr:
        value = key(*row, at)
        return te.if_then_else(at < length, value, te.max_value(value.dtype))

    j = te.reduce_axis((0, block), name="j")
    blocks = (*rows, te.maximum((length + block - 1) // block, k))
    minima = te.compute(blocks, lambda *i: te.min(padded(i[:-1], i[-1] * block + j), axis=j), name="minima")
    best = order(blocks, minima)
    in_place = order((*rows, k), best)  # candidates stand in their first order, which then settles ties
    chosen = te.compute((*rows, k), lambda *i: best[replace(i, len(rows), in_place[i])], name="chosen")

    def position(row: Sequence[te.Expr], candidate: te.Expr) -> te.Expr:
        return chosen[(*row, candidate // block)] * block + candidate % block

    winners = order((*rows, k * block), lambda *i: padded(i[:-1], position(i[:-1], i[-1])))
    return lambda *i: position(i[:-1], winners[i])
