import math
from types import SimpleNamespace

from sb3_rainbow.experiments.command_line import progress


def lines_for(reports, total, monkeypatch, capsys):
    clock = SimpleNamespace(now=0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)
    with progress.training_progress(total) as report:
        for second, steps, score in reports:
            clock.now = second
            report(steps, score)
    return capsys.readouterr().out.strip("\n").splitlines()


def test_time_left_forgets_a_fast_warm_up(monkeypatch, capsys):
    warm_up = [(second, 2000 * second, math.nan) for second in range(1, 26)]
    learning = [(25 + second, 50_000 + 50 * second, 2.0) for second in range(1, 52)]
    lines = lines_for(warm_up + learning, 60_000, monkeypatch, capsys)
    assert len(lines) == 5
    assert lines[0] == " 53%  32,000 steps  2,000 steps/s  score -  00:14 left"
    assert lines[-1] == " 88%  52,550 steps  50 steps/s  score 2.0  02:29 left"


def test_steps_that_take_minutes_are_still_shown(monkeypatch, capsys):
    lines = lines_for([(0, 10, 1.0), (100, 20, 1.0), (200, 40, 1.0)], 40, monkeypatch, capsys)
    assert lines == [
        " 50%  20 steps  - steps/s  score 1.0  --:-- left",
        "100%  40 steps  - steps/s  score 1.0  00:00 left",
    ]
