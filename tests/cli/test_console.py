from khop.cli import console


def test_progress_tells_the_time_left_at_the_pace_so_far(monkeypatch, capsys):
    now = [0]
    monkeypatch.setattr(console.time, "monotonic", lambda: now[0])
    display = console.Display("Starting")
    for now[0], step, done in (0, "A", 0.1), (20, "A", 0.2), (160, "A", 0.9), (180, "B", 0.5):
        display.progress(step, done)
    assert capsys.readouterr().err == "A: 20%, 3 min left\nA: 90%, 20 s left\nB: 50%\n"
