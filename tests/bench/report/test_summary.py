import pytest
from rich.console import Console

from fastconv.bench.report.summary import differences, groups, model_totals
from fastconv.bench.report.table import print_run

OUTCOMES = {
    64: {"fastconv": 2.0, "fastconv.direct": 1.9, "opencv": 1.0, "cheat": "wrong"},
    128: {"fastconv": 1.0, "fastconv.direct": 0.95, "opencv": 9.0, "scipy": 8.0},
    256: {"fastconv": 4.0, "fastconv.direct": 1.0, "opencv": 8.0},
}


def test_a_named_method_wins_only_by_a_clear_lead(make_results):
    (group,) = groups(make_results(OUTCOMES).rows)
    assert [(contest.winner.backend, contest.lead) for contest in group.contests] == [
        ("opencv", 1.9),
        ("fastconv", 8),
        ("fastconv.direct", 8),
    ]


def test_overlapping_intervals_are_a_tie_in_which_the_default_call_is_recommended(make_results):
    results = make_results({8: {"fastconv": 1.3, "fastconv.direct": 1.0, "opencv": 1.1, "mine": 3}})
    results.rows[0].low_seconds = 0.9
    ((contest,),) = (group.contests for group in groups(results.rows))
    assert (contest.winner.backend, contest.margin) == ("fastconv", "tie")
    assert [contest.place(row) for row in contest.rows] == ["1 tie", "2 tie", "1 tie", "4"]


def test_the_words_busy_and_tie_appear_only_as_findings(make_results):
    results = make_results({8: {"a": 1.0, "b": 1.2}})
    assert not {"busy", "tie"} & set(printed(results).split())
    assert "0.97–1.03 s" in printed(results)
    for row in results.rows:
        row.load, row.busy, row.high_seconds = 1.6, True, 1.5
    assert printed(results).startswith("The machine was busy during 1 of 1 cases")
    assert "1 tie" in printed(results)


def test_fastconv_has_no_lead_over_itself(make_results):
    (group,) = groups(make_results({8: {"fastconv": 1.0, "fastconv.im2col": 9.0}}).rows)
    assert (group.champion(), group.standing("fastconv"), group.contests[0].lead) == (None,) * 3


def test_two_runs_are_told_apart_by_more_than_their_times(make_results):
    old = make_results({8: {"fastconv": 1.0, "opencv": 1.0}})
    new = make_results({8: {"fastconv": 1.0, "opencv": "missing"}})
    old.machine["Vectors"], new.machine["Vectors"] = "avx512", "avx2"
    for row in new.rows:
        row.workers = 1
    assert differences(old, old) == []
    assert differences(old, new) == [
        "Vectors: avx512 → avx2",
        "Workers: 2 → 1",
        "Missing from this run: opencv",
    ]


def test_a_models_total_counts_repeats_and_needs_every_layer(make_results):
    rows = make_results({8: {"a": 1.0, "b": 0.1}, 9: {"a": 2.0, "b": "unsupported"}}).rows
    for row, count in zip(rows, "3311", strict=True):
        row.suite = "net.onnx"
        row.params |= {"layer": row.params["size"], "count": count}
    whole, partial = model_totals(rows)["net.onnx, 2 threads"].rows
    assert (whole.backend, whole.seconds, whole.interval) == ("a", 5, pytest.approx((4.85, 5.15)))
    assert (partial.seconds, partial.detail) == (None, "1 of 2 layers have no time")


def test_the_standing_is_against_each_cases_best_peer(make_results):
    (group,) = groups(
        make_results(OUTCOMES | {512: {"fastconv": 1.0, "fastconv.direct": 9.0}}).rows
    )
    (standing,) = group.against_peers()
    assert standing.mean == pytest.approx((0.5 * 8 * 2) ** (1 / 3))
    assert (standing.cases, standing.worst, standing.worst_case) == (3, 0.5, "64×64")


def test_a_large_group_splits_by_its_keys_and_loses_no_case(make_results):
    (group,) = groups(make_results(OUTCOMES, kernels=(3, 5)).rows)
    parts = group.split(lambda part: len(part.contests) <= 2)
    assert [len(part.contests) for part in parts] == [1, 2, 1, 2]
    assert [part.setting.split(",")[0] for part in parts] == ["kernel 3×3"] * 2 + ["kernel 5×5"] * 2


def test_the_table_ends_with_the_mean_and_the_worst_and_keeps_names_as_text(make_results):
    text = printed(make_results(OUTCOMES | {8: {"[/x]\x1b[2J": 1.0}}))
    assert text.splitlines()[-1].split()[-4:] == ["3", "2.00×", "0.50×", "64×64"]
    assert "cheat, 64×64: wrong: because of cheat" in text
    assert "[/x]?[2J" in text


def printed(results):
    console = Console(width=120, record=True)
    print_run(console, results)
    return console.export_text()


def test_a_run_without_times_prints_only_the_causes(make_results):
    lines = printed(make_results({64: {"opencv": "missing"}}, kernels=(3, 5))).splitlines()
    assert lines[2:] == ["opencv, 2 cases: missing: because of opencv", "", "Nothing was timed."]


def test_causes_that_differ_in_their_numbers_share_a_line(make_results):
    results = make_results({size: {"mine": "wrong"} for size in (8, 16, 32)})
    for row in results.rows:
        row.detail = f"off by {row.flops:.3g}"
    assert "mine, 8×8 and 2 more: wrong: off by 1.15e+03\n" in printed(results)


def test_a_random_family_gets_its_worst_calls_and_then_one_line(make_results):
    ratios = {8: 3.0, 128: 0.5, 256: 2.0, 512: 8.0, 1024: 2.0}
    results = make_results({size: {"fastconv": 1.0, "opencv": "wrong"} for size in ratios})
    for row in results.rows:
        row.suite = "random.filters"
        row.ratio = row.seconds and ratios[int(row.params["size"].split("x")[0])]
    _, counts, worst, *_, ordinary, tiny = printed(results).splitlines()
    assert counts == "random.filters: 5 right, 5 wrong by opencv"
    assert worst.split()[:7] == [
        "0.50×",
        "1",
        "s",
        "(0.97–1.03",
        "s)",
        "correlate2d",
        "size=128x128",
    ]
    assert ordinary.split() == ["random.filters", "4", "2.00×", "25%", "0.50×"]
    assert tiny.split() == ["random.filters,", "tiny", "1", "3.00×", "0%", "3.00×"]
