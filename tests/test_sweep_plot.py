"""Settings that were swept one at a time get a curve each."""

import matplotlib.pyplot as plt
import pytest

import patchholmes as ph
from patchholmes.display import plots


def test_each_setting_and_system_has_a_curve_of_its_own_scores():
    grids = [{}, {"publish_weight": [0.8, 0.0, 0.2]}, {"bm25_hits": [3, 1_000]}]
    swept = ph.experiment(["bm25", "bm25-time"], ph.practice().cases[:4], grid=grids)
    axes = plots.sweep(swept, metric="mrr")
    axes.figure.canvas.draw()
    plt.close(axes.figure)
    expected = [
        swept[swept["base"] == system].dropna(subset=name).sort_values(name)["mrr"].tolist()
        for name in ("publish_weight", "bm25_hits")
        for system in ("bm25", "bm25-time")
    ]
    expected += [[score, score] for score in swept["mrr"][swept["system"] == swept["base"]]]
    assert [list(line.get_ydata()) for line in axes.lines] == list(map(pytest.approx, expected))
    assert [label.get_text() for label in axes.get_xticklabels()] == ["0", "0.2", "0.8", "3", "1000"]
    assert [label.get_text() for label in axes.get_legend().texts] == ["bm25", "bm25-time"]
