"""What both commands do alike."""

import io
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "line,cause",
    [
        ("compare --model mine", "MODULE:FUNCTION"),
        ("compare --model yours:build", "No module named 'yours'"),
        ("compare --model mine:make", "no function 'make'"),
        ("compare --model mine:broken", "KeyError: 'depth'"),
        ("compare --model mine:plain", "no R2Conv"),
        ("compare --model mine:build --input 1,3,9,9", "takes 1 channels"),
        ("compare --input 1,9,9", "--input 1,9,9"),
        ("compare --input 4,1,1000000,1000000", "use a smaller batch or image"),
        ("compare --input 1,99999999999999,9,9", "use a smaller batch or image"),
        (f"compare --input 1,1,9,{'9' * 400}", "use a smaller batch or image"),
        ("compare --device tpu", "device='tpu'"),
        ("compare --out mine.py", "mine.py"),
        ("compare --examples mine:build", "needs --model"),
        ("compare --model mine:build --examples mine:broken", "mine:broken fails (KeyError"),
        ("compare --model mine:build --examples mine:plain", "hold no tensor"),
        ("train --model mine:Classifier --group D4", "--group D4 is for the built-in"),
        ("train --model mine:Classifier --basis plain", "--basis='plain' is unknown"),
        ("train --model mine:broken", "KeyError: 'depth'"),
        ("train --model mine:plain --data bars.npz", "returns shape [2, 1, 9, 9] for 2 images"),
        ("train --model mine:build --data bars.npz", "return [images, 2 or more]"),
        ("train --rotate yes", "'both', 'train', 'test', 'none'"),
        ("train --size 0", "--size 0"),
        ("train --size 1,2,3", "one or two sides"),
        ("train --data bars.npz --size 60000", "use a smaller --size"),
        ("train --data nowhere", "nowhere does not exist"),
        ("train --group SO2", "group='SO2'"),
        ("train --task angle", "'orientation'"),
        ("train --basis fast", "'plain'"),
        ("train --width 0", "--width 0"),
        ("train --width 1e9", "up to 64"),
        ("train --learning-rate 1e300", "up to 1e+30"),
        ("train --channels middle", "'last'"),
        ("train --kernel-size 4", "odd"),
    ],
)
def test_bad_input_gets_one_line(filtra, line, cause):
    message, printed = filtra(line)  # `sys.exit` prints a string, and exits with 1.
    assert cause in message and "\n" not in message and not printed


def test_a_report_is_printed_in_a_windows_encoding(filtra, undrawn, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    status, _ = filtra("train --data ramp.npz --epochs 1 --width 0.0625 --basis plain --out 图")
    printed = sys.stdout.buffer.getvalue().decode("cp1252")
    assert status == 0 and "9×9" in printed and "-----" in printed and "\\u56fe" in printed


@pytest.mark.slow
def test_one_folder_keeps_every_report_and_shows_only_the_latest(filtra, quick_compare):
    def report(folder):
        return {file.name: file.read_bytes() for file in Path(folder).iterdir() if file.is_file()}

    train = "train --data ramp.npz --epochs 1 --width 0.0625 --out out"
    filtra("compare --model mine:build --input 1,1,9,9 --rounds 1 --out out")
    compared = report("out")
    filtra(f"{train} --basis filtra")
    trained = report("out")
    printed = filtra(f"{train} --basis plain")[1]
    assert (report("out/earlier/1"), report("out/earlier/2")) == (compared, trained)
    assert sorted(trained) == ["curves.png", "filters.png", "results.json", "results.md"]
    assert sorted(report("out")) == ["curves.png", "results.json", "results.md"]
    assert "filters" not in printed and "out/earlier" in printed
