import numpy as np
import pytest

from fastconv.bench.case import BenchError
from fastconv.bench.operations import operations
from fastconv.bench.suites import load_suite, suite_names

TYPED = '[[cases]]\nsize = [16, "9x20"]\nkernel = 3\n'


def load(tmp_path, text, **options):
    (path := tmp_path / "mine.toml").write_bytes(text.encode())
    return load_suite(path, **options)


@pytest.mark.parametrize("name", suite_names())
def test_built_in_suites_load(name):
    assert load_suite(name)


def test_lists_are_axes_of_a_grid(tmp_path):
    cases = load(tmp_path, TYPED + 'dtype = ["float32", "float64"]\nworkers = 1')
    assert [case.name for case in cases] == [
        f"correlate2d size={size} kernel=3x3 dtype={dtype} workers=1"
        for size in ("16x16", "9x20")
        for dtype in ("float32", "float64")
    ]
    assert (cases[2]["size"], cases[2]["mode"], cases[2].workers) == ((9, 20), "same", 1)


def test_a_file_saved_on_windows_gives_the_same_cases(tmp_path):
    assert load(tmp_path, "\ufeff" + TYPED.replace("\n", "\r\n")) == load(tmp_path, TYPED)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TYPED + "kernal = 3", "unknown key 'kernal'; expected one of .*kernel"),
        (
            TYPED + 'dtype = "float8"',
            "key 'dtype': expected one of float32, float64, .*got 'float8'",
        ),
        (TYPED + 'operation = "blur"', "key 'operation': expected one of .*correlate2d"),
        (TYPED + "workers = 0", "key 'workers': expected a whole number from 1 up"),
        (TYPED + 'backends = "scipy"', "key 'backends': expected a list of names"),
        (TYPED + 'fixed = "yes"', "key 'fixed': expected true or false"),
        ("[[cases]]\nsize = 8", "key 'kernel' is missing; expected a positive whole number"),
        *[
            (f"[[cases]]\nkernel = 3\nsize = {size}", "key 'size': expected a positive whole")
            for size in ("0", "-4", "2.5", "true", "[]", '"4x4x4"', '"big"', "[[4, 4]]")
        ],
        ('[[cases]]\nsize = 2\nkernel = 3\nmode = "valid"', "kernel must fit inside the input"),
        (f"[[cases]]\nsize = {[*range(1, 200)]}\nkernel = {[*range(1, 200)]}", "the limit is"),
        ("size = 8", "unknown key 'size'; expected one of description, cases"),
        ("[cases]\nsize = 8", r"expected one or more \[\[cases\]\] tables"),
        ("", r"expected one or more \[\[cases\]\] tables"),
        ("[[cases]]\nsize = 8x8", "line 2.*'size = 8x8'; a name or a shape needs quotes"),
        (TYPED + "dtype = float32", "needs quotes"),
        ("[[cases]]\nsize =\xa08\n", r"line 2.*'size =\\xa08'$"),
    ],
)
def test_a_mistake_gets_its_key_and_what_was_expected(tmp_path, text, message):
    with pytest.raises(BenchError, match=message):
        load(tmp_path, text)


def test_overrides_drop_fixed_tables_and_impossible_combinations():
    cases = load_suite("default", {"size": ["8"], "kernel": [3, 9]})
    kernels = {(case.operation, case["kernel"][0]) for case in cases}
    assert {case["size"] for case in cases} == {(8, 8)}
    assert {("correlate2d", 9), ("im2col", 3)} <= kernels
    assert ("im2col", 9) not in kernels
    assert max(case["kernel"] for case in load_suite("default", {"size": [100]})) == (15, 15)


@pytest.mark.parametrize(
    "text",
    [
        "1,2,3\n4,-5,0.5\n",
        "1,2,3,\n4,-5,0.5,\n",
        "\ufeff1;2;3\r\n4;-5;.5\r\n;;\r\n",
        "# mine; the first\n 1  2 3\n\n 4 -5 5e-1",
        '"1"\t"2"\t"3"\n4\t-5\t0.5',
    ],
)
def test_a_kernels_file_gives_its_shape_and_weights(tmp_path, text):
    (tmp_path / "k.csv").write_bytes(text.encode())
    (case,) = load(tmp_path, '[[cases]]\nsize = 8\nkernel = "k.csv"\nboundary = "symm"')
    assert case.label == "size=8x8 kernel=k.csv dtype=float32 boundary=symm"
    assert operations()["correlate2d"].inputs(case)["kernel"].tolist() == [[1, 2, 3], [4, -5, 0.5]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,5;2,5", "'1,5'"),
        ("1,5 2,5", "'5 2'"),
        ("a,b\n1,2", "no header"),
        ("1,2\n3", "columns changed"),
        ("#DIV/0!,2\n3,4", "#DIV/0!"),
        ("1,nan", "all finite"),
        ("", "one or more"),
    ],
)
def test_a_kernels_file_that_could_be_misread_is_refused(tmp_path, text, message):
    (tmp_path / "k.txt").write_text(text)
    with pytest.raises(BenchError, match=rf"k\.txt.*{message}"):
        load(tmp_path, '[[cases]]\nsize = 8\nkernel = "k.txt"')


def test_each_input_gets_its_own_cases(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((9, 8)))
    np.save(tmp_path / "b.npy", np.ones((7, 9, 8)))
    table = '[[cases]]\noperation = "correlate_volume"\nkernel = 3\ninput = "b.npy"\n'
    cases = load(tmp_path, table + '[[cases]]\nkernel = 3\ninput = ["a.npy", "b.npy"]')
    assert [(case["size"], case.files["input"]) for case in cases] == [
        ((7, 9, 8), "b.npy"),
        ((9, 8), "a.npy"),
        ((9, 8), "b.npy"),
    ]
    images = [tmp_path / "a.npy", tmp_path / "b.npy"]
    assert [case.image for case in load(tmp_path, TYPED, image=images)] == images


def test_an_image_keeps_its_size_unless_one_is_given(tmp_path):
    np.save(image := tmp_path / "x.npy", np.ones((30, 40)))
    assert {case["size"] for case in load_suite("default", image=image)} == {(30, 40)}
    assert {case["size"] for case in load_suite("default", {"size": [20]}, image)} == {(20, 20)}
