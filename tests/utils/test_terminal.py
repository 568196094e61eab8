from types import SimpleNamespace

import pytest

from keras_yolo2.utils import terminal


@pytest.mark.parametrize(("logged", "lines"), [(True, ["30% done. second 30", "60% done. second 60"]), (False, [])])
def test_a_log_gets_a_line_of_progress_every_half_minute(monkeypatch, capsys, logged, lines):
    second = 0
    monkeypatch.setattr(terminal, "time", SimpleNamespace(monotonic=lambda: second))
    with terminal.ProgressBar("Training", logged=logged) as bar:
        for second in range(80):
            bar.update(second, 100, f"second {second}")
    assert capsys.readouterr().out.splitlines() == lines
