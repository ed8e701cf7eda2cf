"""The FFT's guard on data that defeats a plain FFT."""

import itertools
import signal
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.fft
import scipy.ndimage
import scipy.signal

import fastconv
from fastconv.cpu.filters import fft
from fastconv.cpu.filters.fft import buffers, precision, rounds, tile
from fastconv.cpu.filters.fft.repair import border_cost
from tests.checks import assert_correlation, assert_within_bound, random_array

SHAPE, TAPS = (150, 190), 25


def gaussian():
    line = np.exp(-0.5 * np.linspace(-4, 4, TAPS) ** 2)
    return np.outer(line, line)


def disk():
    return 1.0 * (gaussian() > 1e-3)


def stars(rng, sky):
    return sky + 1e5 * rng.random(SHAPE) ** 4 * (rng.random(SHAPE) < 5e-4)


def holed(rng, value, share):
    return np.where(rng.random(SHAPE) < share, value, 1 + rng.random(SHAPE))


IMAGES = {
    "noise": lambda rng: rng.standard_normal(SHAPE),
    "flat": lambda rng: np.full(SHAPE, 0.1),
    "black": lambda rng: rng.random(SHAPE) * (np.hypot(*np.indices(SHAPE)) < 90),
    "stars": lambda rng: stars(rng, rng.standard_normal(SHAPE)),
    "stars on black": lambda rng: stars(rng, 0),
    "decay": lambda rng: rng.random(SHAPE) * np.logspace(0, -25, SHAPE[1]),
    "nan": lambda rng: holed(rng, np.nan, 3e-4),
    "inf": lambda rng: holed(rng, -np.inf, 3e-4),
    "sparse": lambda rng: rng.standard_normal(SHAPE) * (rng.random(SHAPE) < 0.06),
    "quiet half": lambda rng: rng.standard_normal(SHAPE) * np.repeat([1, 1e-5], SHAPE[1] // 2),
    "spike": lambda rng: holed(rng, 1e30, 1e-4),
}
KERNELS = {
    "noise": lambda rng: rng.standard_normal((TAPS, TAPS)),
    "gaussian": lambda rng: gaussian(),
    "zero-sum": lambda rng: gaussian() - gaussian().mean(),
    "disk": lambda rng: disk(),
}


def check(x, kernel, mode="full"):
    """The direct method in float64 is the yardstick: on these sizes it loses a few eps."""
    result = fastconv.correlate(x, kernel, mode, "fft")
    wide = np.result_type(result, float)
    exact, sums = (
        fastconv.correlate(f(x.astype(wide)), f(kernel.astype(wide)), mode, "direct")
        for f in (np.array, abs)
    )
    assert_within_bound(result, exact, sums)
    return result


@pytest.fixture(autouse=True)
def persistent(request, monkeypatch):
    """On arrays this small the direct method would soon take over, and leave nothing to test."""
    if "gives_up" not in request.node.name:
        unrivalled = SimpleNamespace(cost=lambda _: 0, prepare=rounds.direct.prepare)
        monkeypatch.setattr(rounds, "direct", unrivalled)


@pytest.fixture
def replanned():
    """Plans made under a test's patches must not outlive it."""

    def forget():
        fastconv.filters.correlation.find_route.cache_clear()
        fft._first_round.cache_clear()

    forget()
    yield
    forget()


@pytest.fixture
def tilings(monkeypatch):
    """Those of the rounds that have run."""
    seen, run = [], rounds.FftRound.run
    monkeypatch.setattr(
        rounds.FftRound, "run", lambda r, *given: seen.append(r.tiling) or run(r, *given)
    )
    return seen


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("image", IMAGES)
def test_hard_data_keeps_the_bound(image, kernel, dtype):
    rng = np.random.default_rng(0)
    x, k = IMAGES[image](rng).astype(dtype), KERNELS[kernel](rng).astype(dtype)
    result = check(x, k)
    np.testing.assert_array_equal(fastconv.correlate(x, k, "full", "fft", workers=1), result)
    check(x.ravel(), k.ravel(), "same")
    check(x.reshape(15, 38, 50), k.reshape(5, 5, 25), "same")


def turned(rng, values, dtype):
    """The same magnitudes at random angles, if the dtype has any."""
    if np.dtype(dtype).kind == "c":
        values = values * np.exp(2j * np.pi * rng.random(values.shape))
    return values.astype(dtype)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("image", IMAGES)
def test_hard_complex_data_keeps_the_bound(image, kernel, dtype):
    rng = np.random.default_rng(0)
    real = IMAGES[image](rng)
    x, k = turned(rng, real, dtype), turned(rng, KERNELS[kernel](rng), dtype)
    result = check(x, k)
    np.testing.assert_array_equal(fastconv.correlate(x, k, "full", "fft", workers=1), result)
    check(x.ravel(), k.ravel(), "same")
    check(x.reshape(15, 38, 50), k.reshape(5, 5, 25))
    x.real, x.imag = 0, real
    check(x, k.real.astype(dtype), "same")


@pytest.mark.edges
@pytest.mark.parametrize("dtype", ["f4", "c8"])
@pytest.mark.parametrize(
    ("shape", "kernel_shape", "options"),
    [
        ((701,), (130,), {"fillvalue": 2}),
        ((45, 67), (9, 14), {}),
        ((45, 67), (9, 5), {"stride": (2, 1), "dilation": (1, 3)}),
        ((2, 3, 211), (1, 3, 40), {"axes": 2}),
        ((40, 37, 2), (11, 8, 2), {"axes": (0, 1), "boundary": "symm"}),
        ((12, 13, 21), (4, 5, 6), {}),
        ((2, 301), (2, 19), {}),
        ((150, 3), (21, 2), {}),
    ],
)
def test_the_guard_at_the_edges_of_small_tiles(shape, kernel_shape, options, dtype):
    rng = np.random.default_rng(7)
    x, kernel = (random_array(rng, size, dtype) for size in (shape, kernel_shape))
    x.ravel()[x.size // 3 : -x.size // 4] = 0
    x.ravel()[[0, 9, -1]] = 1e9, -1e7, np.nan
    result = fastconv.correlate(x, kernel, "full", "fft", **options)
    assert_correlation(result, x, kernel, "full", **options)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("taps", [(70,), (182,), (700,), (13, 21), (40, 9), (6, 7, 11)])
def test_windows_that_meet_only_faint_numbers_keep_the_bound(taps, dtype):
    """A lower bound that counted one tap or sample too many would pass these."""
    rng = np.random.default_rng(12)
    shape = tuple(size + round(3000 ** (1 / len(taps))) for size in taps)
    for axis, faint, sign in itertools.product(range(len(taps)), range(2), (1, -1)):
        for _ in range(4):
            arrays = [rng.choice([-1, 1], size).astype(dtype) for size in (shape, taps)]
            along = np.moveaxis(arrays[faint], axis, 0)[::sign]
            along[: rng.integers(1, len(along))] *= 1e-7
            check(*arrays)


def hard_array(rng, shape, dtype):
    """Magnitudes that differ by sample, by region or by both, at random signs or at none."""
    values = rng.random(shape) - rng.choice([0, 0.5])
    ramp = sum(rng.uniform(-1, 1) * i / n for i, n in zip(np.indices(shape), shape, strict=True))
    for _ in range(rng.integers(3)):
        values = values * [
            rng.random(shape) < 10 ** rng.uniform(-3, 0),
            10 ** (rng.uniform(0, 9) * (rng.random(shape) < 10 ** rng.uniform(-3, -1))),
            10 ** (rng.uniform(0, 5) * ramp),
            rng.choice([0, 1e-3, 1e-6]) ** (ramp > ramp.mean()),
        ][rng.integers(4)]  # fmt: skip
    return turned(rng, values, dtype)


def check_a_random_call(seed):
    rng = np.random.default_rng(seed)
    ndim, dtype = rng.choice([1, 2, 2, 3]), rng.choice(["f4", "f4", "f8", "f8", "c8", "c16"])
    shares = rng.dirichlet([2] * ndim)
    shape = tuple(max(2, int(rng.uniform(500, 20_000) ** share)) for share in shares)
    taps = tuple(
        rng.integers(2, max(2, min(n, 1500**share)) + 1)
        for n, share in zip(shape, shares, strict=True)
    )
    x, kernel = (hard_array(rng, size, rng.choice([dtype] * 9 + ["f4"])) for size in (shape, taps))
    x[rng.random(shape) < rng.choice([0, 0, 1e-3])] = np.nan
    options = {"mode": [[k // 2, k + 3] for k in taps] if seed % 4 == 0 else "full"}
    if seed % 3 == 0:
        options |= {"boundary": rng.choice(["fill", "symm"], ndim).tolist()}
        options |= {name: rng.choice([1, 1, 2, 3], ndim) for name in ("stride", "dilation")}
        options |= {"mode": "same"}
    elif seed % 4 == 1 and ndim > 1:  # a batch, with one kernel or a bank of them
        axis = rng.integers(ndim)
        options["axes"] = [other for other in range(ndim) if other != axis]
        kernel = kernel.take(rng.integers(taps[axis], size=rng.choice([1, shape[axis]])), axis)
    result = fastconv.correlate(x, kernel, method="fft", **options)
    exact, sums = (
        fastconv.correlate(
            *(f(a.astype(np.result_type(a, float))) for a in (x, kernel)),
            method="direct",
            **options,
        )
        for f in (np.array, abs)
    )
    assert_within_bound(result, exact, sums)


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_random_hard_calls_keep_the_bound(first):
    for seed in range(first, first + 50):
        check_a_random_call(seed)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16"])
@pytest.mark.parametrize(
    "image", ["noise", "flat", "black", "nan", "stars", "stars on black", "spike"]
)
def test_ordinary_data_and_outliers_need_only_the_plain_round(image, dtype, tilings):
    rng = np.random.default_rng(1)
    for kernel in ("noise", "zero-sum"):
        x, k = IMAGES[image](rng), KERNELS[kernel](rng)
        check(turned(rng, x, dtype), turned(rng, k, dtype), "same")
    assert {tiling.precise for tiling in tilings} == {False}


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_corners_of_an_autocorrelation_keep_the_bound(dtype):
    if np.finfo(np.longdouble).eps == np.finfo(dtype).eps:
        pytest.skip("the reference needs a wider float than this platform has")
    x = np.random.default_rng(5).random((190, 200)).astype(dtype)
    exact = scipy.signal.fftconvolve(*(a.astype(np.longdouble) for a in (x, x[::-1, ::-1])))
    assert_within_bound(fastconv.correlate(x, x, "full", "fft"), exact, exact)


@pytest.mark.parametrize("image", ["noise", "stars", "decay"])
@pytest.mark.parametrize("shape", [(150, 190), (28_500,), (15, 38, 50)])
def test_threads_that_share_a_tile_give_the_same_bits(shape, image, tilings):
    rng = np.random.default_rng(8)
    x, k = (IMAGES[name](rng).reshape(shape) for name in (image, "noise"))
    results = [fastconv.correlate(x, k, "same", "fft", workers=n) for n in (1, 2, 5)]
    assert all(tiling.tiles == 1 < tiling.portions for tiling in tilings)
    assert all(np.array_equal(result, results[0]) for result in results[1:])


@pytest.mark.edges
def test_a_lone_tile_with_one_set_of_buffers(replanned, monkeypatch):
    monkeypatch.setattr(buffers, "LONE_TILE_BYTES", 0)
    rng = np.random.default_rng(13)
    x, kernel = (random_array(rng, shape, "c8") for shape in ((21, 30), (19, 22)))
    assert_correlation(fastconv.correlate(x, kernel, method="fft", workers=3), x, kernel)


def test_callers_that_share_a_plan_share_its_kernel():
    rng = np.random.default_rng(9)
    images, k = [IMAGES[name](rng) for name in IMAGES], disk()
    plan = fastconv.Plan(k, SHAPE, float, method="fft")
    with ThreadPoolExecutor(4) as threads:
        for x, result in zip(3 * images, threads.map(plan, 3 * images), strict=True):
            np.testing.assert_array_equal(result, fastconv.correlate(x, k, method="fft"))


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer's signal")
def test_long_direct_sums_can_be_interrupted():
    """No transform can hold this range, and the direct sums would take minutes."""
    x, kernel = np.ones((1500, 1500)), np.ones((700, 700))
    x[:, ::20] = 1e300
    check(x[:60, :60], kernel[:9, :9])  # compiles
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    out = np.zeros_like(x)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        with pytest.raises(KeyboardInterrupt):
            fastconv.correlate(x, kernel, "same", "fft", out=out)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
    assert not out.all()


def test_direct_sums_that_outlast_a_task_are_finished(replanned, monkeypatch):
    x = IMAGES["decay"](np.random.default_rng(10))
    expected = check(x, disk())
    for name in ("PATIENT_SECONDS", "PATIENT_TILES"):
        monkeypatch.setattr(tile, name, 0)
    fastconv.filters.correlation.find_route.cache_clear()
    np.testing.assert_array_equal(check(x, disk()), expected)


@pytest.mark.parametrize("shape", [(2800,), (64, 60)])
def test_a_split_round_keeps_the_bound_beside_data_whose_errors_line_up(shape, tilings):
    """The quiet half runs from above to below what the round can settle without direct sums."""
    quiet = np.logspace(-2, -9, np.prod(shape)).reshape(shape)
    for x, k in itertools.islice(adversaries(np.random.default_rng(11), shape), 16):
        check(np.concatenate([x, quiet]), k)
    assert any(tiling.precise for tiling in tilings)


def test_an_infinity_saturates_an_integer_result():
    x = np.ones(SHAPE, np.float32)
    x[70, 90] = np.inf
    result = fastconv.correlate(x, np.ones((9, 9), "f4"), "valid", "fft", dtype="u1", clip=True)
    assert np.unique(result, return_counts=True)[1].tolist() == [result.size - 81, 81]
    assert result.max() == 255


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "powers", [(0.9, -0.9), (-0.9, 0.9), (0.5, 0.3), (-0.5, -0.3), (-1.02, 0.5)]
)
def test_huge_and_tiny_magnitudes(powers, dtype):
    rng = np.random.default_rng(2)
    scales = [float(np.finfo(dtype).max) ** power for power in powers]
    x, k = IMAGES["black"](rng) * scales[0], KERNELS["noise"](rng) * scales[1]
    check(x.astype(dtype), k.astype(dtype), "same")


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_non_finite_tap_reaches_every_output(value):
    kernel = gaussian()
    kernel[3, 4] = value
    assert not np.isfinite(fastconv.correlate(np.ones(SHAPE), kernel, "same", "fft")).any()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_skipped_zeros_do_not_meet_nan(dtype):
    x = IMAGES["nan"](np.random.default_rng(3)).astype(dtype)
    exact = scipy.ndimage.correlate(x.astype(float), disk())
    assert_within_bound(fastconv.ndimage.correlate(x, disk(), method="fft"), exact, exact)


@pytest.mark.parametrize("bits", [1, 8, 18, 21, 26])
def test_integers_are_exact(bits):
    rng = np.random.default_rng(bits)
    x, k = (rng.integers(0, 2**bits, size) for size in (3000, 500))
    np.testing.assert_array_equal(fastconv.convolve(x, k, method="fft"), np.convolve(x, k))
    sparse = rng.random(3000) < 1e-3
    found = fastconv.convolve(sparse, k > 0, method="fft")
    np.testing.assert_array_equal(found, np.convolve(sparse, k > 0))


@pytest.mark.parametrize("taps", [60, 500])
@pytest.mark.parametrize("bits", [1, 7, 21])
def test_integers_are_exact_in_a_float_result(bits, taps):
    """Small sums are added in int16 or float32 by the direct loop, which a transform cannot do."""
    rng = np.random.default_rng(bits)
    x, k = (
        rng.integers(0, 2**bits, size, np.min_scalar_type(2**bits - 1)) for size in (3000, taps)
    )
    x[1000:2000] = 0
    exact = np.convolve(x.astype(np.int64), k)
    np.testing.assert_array_equal(fastconv.convolve(x, k, method="fft", dtype=float), exact)
    np.testing.assert_array_equal(fastconv.fftconvolve(x, k), exact)


def test_integers_past_64_bits_keep_the_bound_in_a_float_result():
    x, k = (np.random.default_rng(6).integers(0, 2**40, size) for size in (3000, 500))
    exact = np.convolve(x.astype(np.longdouble), k)
    assert_within_bound(fastconv.convolve(x, k, method="fft", dtype=float), exact, exact)


def test_zeros_with_tiny_numbers_give_zeros():
    """At this size the first round is the precise one, whose scale would overflow."""
    zeros, tiny = np.zeros((190, 200)), np.full((190, 200), 1e-306)
    assert not fastconv.correlate(zeros, tiny, "full", "fft").any()


def adversaries(rng, shape):
    """Pairs whose rounding errors line up: tones, sweeps, and copies at another frequency."""

    def wave(phases):
        return np.cos(2 * np.pi * (phases + rng.random()))

    places = np.indices(shape)
    for _ in range(12):
        rates = rng.integers(0, 33, len(shape)) / rng.choice([64, 60, 61.7])
        tone, pattern = wave(np.tensordot(rates, places, 1)), rng.choice([-1.0, 1.0], shape)
        sweep = wave(np.tensordot(rng.choice([0.25, 0.5, 1]) / np.array(shape), places**2, 1))
        flat = np.full(shape, rng.random())
        yield from [(tone, tone), (tone, flat), (tone, pattern), (pattern * tone, pattern)]
        yield from [
            (pattern, pattern),
            (flat, flat),
            (sweep, np.flip(sweep)),
            (sweep, sweep * tone),
        ]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("shape", [(2800,), (64, 60), (11, 14, 20)])
def test_the_error_estimate_has_a_margin(shape, dtype, replanned, tilings, monkeypatch):
    """Each pair fills one tile, and with an endless allowance the guard mends nothing."""
    if np.finfo(np.longdouble).eps >= np.finfo(dtype).eps:
        pytest.skip("needs wider floats to compare with")
    monkeypatch.setattr(precision, "ALLOWED", 1e30)
    monkeypatch.setattr(border_cost, "defeat", lambda tiling: False)
    wide, worst = np.longdouble if dtype == "f8" else float, 0.0
    for pair in adversaries(np.random.default_rng(4), shape):
        x, k = (a.astype(dtype) for a in pair)
        exact = scipy.signal.correlate(x.astype(wide), k.astype(wide), method="fft")
        error = abs(fastconv.correlate(x, k, method="fft") - exact).max()
        x_gain, k_gain = (
            abs(scipy.fft.rfftn(a, tilings[-1].lengths[-a.ndim :])).max() for a in (x, k)
        )
        tones = min(abs(x).max() * k_gain, x_gain * abs(k).max())
        estimate = precision.estimate(
            np.linalg.norm(x) * np.linalg.norm(k), abs(exact).max(), tones
        )
        worst = max(worst, error / (np.finfo(dtype).eps * estimate))
    assert {(tiling.tiles, tiling.precise) for tiling in tilings} == {(1, False)}
    assert 0.1 < worst < 0.4


@pytest.fixture
def refuses_direct_sums(replanned, monkeypatch):
    """Beyond a few milliseconds of them, a round fails instead of asking for more time."""
    run = rounds.FftRound.run

    def impatient(self, workers, operands, control, patient):
        assert not patient
        return run(self, workers, operands, control, patient)

    monkeypatch.setattr(tile, "PATIENT_SECONDS", 0.005)
    monkeypatch.setattr(rounds.FftRound, "run", impatient)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
@pytest.mark.parametrize("profile", ["decay", "growth", "bell", "notes"])
def test_a_wide_range_needs_no_long_direct_sums(profile, dtype, refuses_direct_sums):
    rng, t = np.random.default_rng(14), np.linspace(0, 1, 30_000)
    exponent = {"decay": t, "growth": 1 - t, "bell": (2 * t - 1) ** 2, "notes": 3.5 * t % 1}
    x = turned(rng, np.exp(-35 * exponent[profile]) * rng.uniform(0.5, 1, t.size), dtype)
    result = check(x, x[::-1])
    np.testing.assert_array_equal(fastconv.correlate(x, x[::-1], "full", "fft", workers=1), result)


@pytest.mark.edges
@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
@pytest.mark.parametrize("shape", [(5000,), (90, 110), (20, 25, 30)])
def test_tilted_tiles_keep_the_bound(shape, scale):
    rng = np.random.default_rng(15)
    for mode in ("same", "full"):
        ramp = sum(rng.uniform(-80, 80) * i / i.max() for i in np.indices(shape))
        x = scale * np.exp(ramp - ramp.max()) * rng.standard_normal(shape)
        x.ravel()[[0, x.size // 2]] = np.nan, 0
        check(x, rng.standard_normal([size // 2 for size in shape]), mode)


@pytest.mark.edges
@pytest.mark.parametrize(("dtype", "width"), [("f4", 80), ("f8", 10), ("c16", 10)])
def test_direct_sums_leave_out_only_faint_terms(dtype, width):
    rng, radius = np.random.default_rng(16), np.hypot(*(np.indices((150, 150)) - 75))
    x, kernel = (radius < 40) * rng.uniform(-1, 1, radius.shape), np.exp(-(radius**2) / width / 2)
    check(turned(rng, x, dtype), turned(rng, kernel, dtype), "same")


def test_sheets_beyond_the_border_are_skipped():
    x = np.random.default_rng(17).random((4, 3, 5, 6, 7))
    check(x, x)


def test_auto_gives_up_for_the_direct_method_where_that_is_quicker(replanned, tilings):
    rng = np.random.default_rng(18)
    x = rng.random((400, 400)) * 1e-40 ** (np.arange(400) // 40 % 3)
    kernel = rng.random((TAPS, TAPS))
    direct = fastconv.correlate(x, kernel, "same", "direct")
    for workers in (1, 3):
        np.testing.assert_array_equal(
            fastconv.correlate(x, kernel, "same", workers=workers), direct
        )
    assert tilings


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("image", ["black", "decay", "nan", "inf", "spike", "quiet half"])
def test_peak_accuracy_takes_one_plain_round(image, dtype, tilings):
    x, kernel = IMAGES[image](np.random.default_rng(19)).astype(dtype), gaussian().astype(dtype)
    result = fastconv.correlate(x, kernel, "full", "fft", accuracy="peak")
    exact = fastconv.correlate(x.astype(float), kernel, "full", "direct")
    largest = float(abs(x[np.isfinite(x)]).max())
    assert_within_bound(result, exact, np.full(exact.shape, largest * float(kernel.sum())))
    assert np.array_equal(result == -np.inf, exact == -np.inf)
    assert (result < 0).any() == (x < 0).any()
    assert image == "spike" or not any(tiling.precise for tiling in tilings)


@pytest.mark.parametrize("mode", ["full", "valid"])
def test_whole_stays_whole_when_the_arrays_are_exchanged(mode):
    rng = np.random.default_rng(20)
    x, kernel = rng.integers(0, 256, 3000) * 1.0, rng.integers(1, 9, 5000) / 16
    result = fastconv.convolve(x, kernel, mode, "fft")
    np.testing.assert_array_equal(result, np.convolve(x, kernel, mode))


def test_integers_past_53_bits_are_transformed_for_a_float_result(tilings):
    x = np.random.default_rng(21).integers(0, 2**23, 4000)
    exact, result = np.convolve(x, x), fastconv.fftconvolve(x, x)
    np.testing.assert_array_equal(result[exact < 2**53], exact[exact < 2**53])
    np.testing.assert_allclose(result, exact, rtol=1e-15)
    assert tilings
