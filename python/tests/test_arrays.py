"""Arrays as users hold them either work, or raise an error that says what to do."""

import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import softlane
from support import assert_close, assert_same_bits, normal, plain_attention, qkv


class OnlyDLPack:
    """Another library's tensor."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def unaligned(x):
    copy = np.ndarray(x.shape, x.dtype, bytearray(x.nbytes + 1), offset=1)
    copy[...] = x
    return copy


def field_of_records(x):
    records = np.zeros(x.shape, [("value", x.dtype), ("flag", "u1")])
    records["value"] = x
    return records["value"]


IN_PLACE = {
    "read-only": read_only,
    "negative strides": lambda x: np.flip(np.flip(x).copy()),
    "Fortran order": np.asfortranarray,
    "every other element": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "DLPack": OnlyDLPack,
    "subclass": lambda x: x.view(np.recarray),
    "memoryview": memoryview,
}
COPIED = {
    "lists": lambda x: x.tolist(),
    "float64": lambda x: x.astype(np.float64),
    "long double": lambda x: x.astype(np.longdouble),
    "float64 DLPack": lambda x: OnlyDLPack(x.astype(np.float64)),
    "big-endian": lambda x: x.astype(">f4"),
    "big-endian float64": lambda x: x.astype(">f8"),
    "unaligned": unaligned,
    "unaligned DLPack": lambda x: OnlyDLPack(unaligned(x)),
    "field of records": field_of_records,
}


@pytest.mark.parametrize("form", [*IN_PLACE, *COPIED])
def test_every_form_gives_the_same_bits(rng, form):
    arrays = *qkv(rng), normal(rng, 5, 9)
    reshape = (IN_PLACE | COPIED)[form]
    assert_same_bits(softlane.attention(*map(reshape, arrays)), softlane.attention(*arrays))


def peak_memory(call):
    call()
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize("form", [*IN_PLACE, "float64", "unaligned"])
def test_only_what_cannot_be_read_in_place_is_copied(rng, form):
    k = normal(rng, 4096, 16)
    held = (IN_PLACE | COPIED)[form](k)
    copied = peak_memory(lambda: softlane.attention(k[:1], held, k)) >= k.nbytes
    assert copied == (form in COPIED)


def test_a_broadcast_array_is_not_expanded_by_its_conversion(rng):
    q, k, v = qkv(rng, n=256, m=256)
    row = rng.standard_normal(256)
    mask = np.broadcast_to(row, (2, 4, 256, 256))
    assert peak_memory(lambda: softlane.attention(q, k, v, mask)) < mask.size
    assert_same_bits(softlane.attention(q, k, v, mask), softlane.attention(q, k, v, row))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_small_floats_round_once(rng, dtype):
    small = [x.astype(dtype) for x in qkv(rng)]
    wide = softlane.attention(*(x.astype(np.float32) for x in small))
    out, lse = softlane.attention(*small, return_lse=True)
    assert_same_bits(out, wide.astype(dtype))
    assert lse.dtype == np.float32
    assert_same_bits(softlane.attention(small[0].astype(np.float32), *small[1:]), wide)
    assert_same_bits(softlane.attention(*small, out=np.empty_like(wide)), wide)
    assert_same_bits(softlane.attention(*map(unaligned, small)), out)


def test_the_reference_keeps_float64(rng):
    q, k, v = (x + rng.random(x.shape) for x in qkv(rng, dim=4))
    out = softlane.attention(q.astype(">f8"), k.tolist(), v, isa="Reference")
    assert out.dtype == np.float64
    assert_close(out, plain_attention(q, k, v), atol=1e-14)


def test_float64_past_float32_is_refused_but_a_mask_stays_finite():
    with pytest.raises(ValueError, match=r"^v: holds 1e\+300.*isa='reference'"):
        softlane.attention([[1]], [[1]], [[1e300]])
    lowest = np.finfo(np.float64).min
    assert_close(softlane.softmax([0, 0], [lowest, lowest]), [0.5, 0.5])
    assert_close(softlane.softmax([0, 0], [lowest, 0]), [0, 1])


@pytest.mark.parametrize("mask", [[1, 0], *(np.array([1, 0], t) for t in "bBhiq")])
def test_an_integer_mask_is_never_added(mask):
    x = np.ones((2, 2), np.float32)
    for call in softlane.softmax, lambda x, mask: softlane.attention(x, x, x, mask):
        with pytest.raises(TypeError, match=r"^mask: holds integers.*mask != 0"):
            call(x, mask)
        with pytest.raises(TypeError, match=r"^mask: holds integers"):
            call(x, OnlyDLPack(np.asarray(mask)))


@pytest.mark.parametrize(
    ("error", "x", "advice"),
    [
        (ValueError, [[1, 2], [3]], "rectangular"),
        (TypeError, "12", "real numbers"),
        (TypeError, {"a": 1}, "real numbers"),
        (TypeError, [1j, 2], "real numbers"),
        (TypeError, [True, False], "real numbers"),
        (TypeError, [None, 1], "real numbers"),
        (TypeError, np.ma.masked_equal([1.0, 2.0], 1), "mask="),
        (ValueError, np.ones((1,) * 9, np.float32), "reshape"),
    ],
)
def test_what_cannot_work_says_why(error, x, advice):
    with pytest.raises(error, match=rf"^x: .*{advice}"):
        softlane.softmax(x)


def test_out_may_be_any_writable_view(rng):
    q, k, v = qkv(rng)
    expected = softlane.attention(q, k, v)
    token_major = np.zeros((2, 5, 4, 6), np.float32).swapaxes(1, 2)
    held = OnlyDLPack(token_major)
    assert softlane.attention(q, k, v, out=held) is held
    assert_same_bits(token_major, expected)
    for bad in OnlyDLPack(read_only(expected)), unaligned(expected), expected.astype(">f4"):
        with pytest.raises(TypeError, match=r"^out: must be a writable, aligned"):
            softlane.attention(q, k, v, out=bad)
    with pytest.raises(ValueError, match=r"^out: overlaps q"):
        softlane.attention(q, k, k, out=q)


def test_calls_keep_no_reference(rng):
    q, k, v = qkv(rng)
    out = np.empty((2, 4, 5, 6), np.float32)
    watched = q, k, v, out, out.dtype
    before = [sys.getrefcount(x) for x in watched]
    for _ in range(10):
        softlane.attention(q, OnlyDLPack(k), v, out=out, return_lse=True)
        with pytest.raises(ValueError, match=r"^scale"):
            softlane.attention(q, OnlyDLPack(k), v, scale=np.inf)
    assert [sys.getrefcount(x) for x in watched] == before
