import csv
import subprocess
import sys

import pytest

import jaxssp
from jaxssp._cli import main

RUN = "run --env detour --seeds 4 --episodes 50 --no-progress --out"
EXPERIMENT = """
seeds = 2
episodes = 10
lock = true
problems = [{ name = "detour", dim = 4 }]
agents = [{ name = "lsvi-ucb", bonus_scale = 1 }]
"""


def test_run_then_plot(tmp_path, capsys):
    assert main([*RUN.split(), str(tmp_path), "--agent-options", "bonus-scale=0.5"]) == 0
    assert "4 of 4 seeds complete" in capsys.readouterr().out
    assert jaxssp.load_result(tmp_path / "result.npz").settings["bonus_scale"] == 0.5
    assert (tmp_path / "regret.png").read_bytes().startswith(b"\x89PNG")
    assert main(["plot", str(tmp_path), "--loglog", "--out", str(tmp_path / "a.pdf")]) == 0
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")


def test_failed_seeds_give_a_failing_exit(tmp_path, capsys):
    assert main([*RUN.split(), str(tmp_path), "--max-steps", "5"]) == 1
    assert "4 of 4 seeds failed" in capsys.readouterr().out


def test_solve_as_a_program():
    words = ["-m", "jaxssp", "solve", "--env", "lower-bound", "--env-options", "b_star=2.5"]
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True, check=True)
    assert "V*(start)   2.5\n" in done.stdout


@pytest.mark.parametrize(
    "words, message",
    [
        ("solve --env missing.npz", "No such file"),
        ("solve --env detuor", "Did you mean 'detour'"),
        ("solve --env detour --env-options dim", "NAME=VALUE"),
        ("solve --env detour --env-options dim=many", "whole number"),
        ("run --env detour --out x --env-options dim=many", "dim must be a whole number"),
        ("run --env detour --out x --agent-options horizon=[1]", "must be a whole number"),
        ("solve --env gridworld --env-options costs=1", "costs must map symbols"),
        ("run --env detour --out x --seeds 0", "num_seeds must be"),
        ("run --env detour --out x --agent nobody", "unknown agent"),
        ("run --env detour --out /dev/null/x", "Not a directory"),
        ("plot missing.npz", "No such file"),
    ],
)
def test_a_mistake_gets_one_line(words, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(words.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_typed_flag_refuses_another_type(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["run", "--env", "detour", "--out", str(tmp_path), "--seeds", "many"])
    assert "--seeds" in capsys.readouterr().err


@pytest.mark.parametrize(
    "right, wrong, message",
    [
        ("seeds = 2", 'seeds = "two"', "seeds must be a whole number"),
        ("lock = true", "lock = 1", "lock must be true or false"),
        ("dim = 4", 'dim = "four"', "dim must be a whole number"),
        ("bonus_scale = 1", 'bonus_scale = "one"', "bonus_scale must be a number"),
    ],
)
def test_a_wrong_type_in_an_experiment_gets_one_line(right, wrong, message, tmp_path, capsys):
    path = tmp_path / "experiment.toml"
    path.write_text(EXPERIMENT.replace(right, wrong))
    assert main(["sweep", str(path), "--dry-run"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize(
    "words, broken",
    [
        (f"{RUN} out", "jaxssp.sweep"),
        ("solve --env detour", "jaxssp.solve"),
        ("sweep experiment.toml --out out", "jaxssp.experiment.Experiment.run"),
        ("plot result.npz", "jaxssp.load_result"),
    ],
)
def test_an_internal_type_error_keeps_its_traceback(words, broken, tmp_path, monkeypatch):
    def bug(*args, **kwargs):
        raise TypeError("a bug")

    monkeypatch.chdir(tmp_path)
    (tmp_path / "experiment.toml").write_text(EXPERIMENT)
    monkeypatch.setattr(broken, bug)
    with pytest.raises(TypeError, match="a bug"):
        main(words.split())


def test_solve_writes_its_answers_by_the_files_own_names(tmp_path, capsys):
    rows = [
        "007,=go,é,1,2",
        "007,wait,007,1,1",
        "é,stop,end,0.5,1",
        "é,stop,é,0.5,1",
        "pit,a,pit,1,1",
    ]
    table, out = tmp_path / "a.csv", tmp_path / "new" / "answers.csv"
    table.write_text("\n".join(["state,action,next_state,probability,cost", *rows]), "utf-8")
    words = ["solve", "--env", str(table), "--env-options", "goal=end", 'initial="007"', "--out"]
    assert main([*words, str(out)]) == 0
    with out.open(encoding="utf-8", newline="") as file:
        header, *answers = csv.reader(file, quoting=csv.QUOTE_NONNUMERIC)
    assert header == ["state", "action", "value"]
    for answer in ["007", "'=go", 4], ["é", "stop", 2], ["pit", "", float("inf")]:
        assert answer in answers
    assert (
        main([*words, str(table)]) == main(["solve", "--env", "pendulum", "--out", str(out)]) == 2
    )
    assert "overwrite the problem" in capsys.readouterr().err and rows[0] in table.read_text(
        "utf-8"
    )
