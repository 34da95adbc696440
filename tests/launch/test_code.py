"""A run knows the code that made it."""

import hashlib
import importlib
import json
import shutil
import sys
import types
import zipfile
from pathlib import Path

import pytest

from rbi import load_policy
from rbi.cli import main
from rbi.config import source_files
from rbi.inspect.verify import verify
from rbi.launch import prepare
from rbi.machine import git as git_module
from rbi.provenance import changed_files
from rbi.store.code import later_versions
from rbi.store.packing import count_files, pack_run
from rbi.store.run import Run
from tests.support.processes import QUICK, environment, folder_content, rbi
from tests.support.repository import commit, git

PROJECT = {
    "lab/__init__.py": "",
    "lab/task.py": """
import gymnasium
import numpy
from . import rewards

def make():
    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda _: rewards.EACH_STEP)
""",
    "lab/rewards.py": "EACH_STEP = 1\n",
    "lab/unused.py": "raise SystemExit\n",
    "lab_agent.py": "from rbi import extend\n\nclass Mine(extend.ApeX):\n    pass\n",
}
OWN = ["agent=lab_agent:Mine", "env.id=lab.task:make"]
BRIEF = [*QUICK, "stop.updates=2", "eval.episodes=2"]


def write(folder, contents):
    for name, text in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def project(tmp_path, monkeypatch):
    write(folder := tmp_path / "project", PROJECT)
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def fresh(project, monkeypatch, capsys):
    """Runs `rbi` here, but with none of the project's modules imported, and returns all that it printed."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # An edit within a second would go unseen.
    monkeypatch.setattr(sys, "path", list(sys.path))
    path = list(sys.path)

    def forget():
        sys.path[:] = path
        for name in [name for name in sys.modules if name.startswith("lab")]:
            del sys.modules[name]
        importlib.invalidate_caches()

    def fresh(*arguments, code=0):
        forget()
        monkeypatch.setattr(sys, "argv", ["rbi", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        output = capsys.readouterr()
        assert (exit_.value.code or 0) == code, output.err
        return output.err + output.out

    yield fresh
    forget()


@pytest.fixture
def trained(tmp_path, fresh):
    fresh("train", "apex-cartpole", "--serial", "--run", tmp_path / "run", *OWN, *BRIEF)
    return tmp_path / "run"


def reward_of_a_step(output):
    evaluation = json.loads(output[output.index("{") :])
    return evaluation["mean"] / evaluation["mean_length"]


def test_it_keeps_what_the_config_names_and_the_commit_and_a_diff_that_applies(tmp_path, project, fresh):
    head = commit(project)
    write(project, {"lab/rewards.py": "EACH_STEP = 2\n", "notes.txt": "private"})
    fresh("init", "apex-cartpole", "--run", tmp_path / "run", *OWN)

    run = Run.open(tmp_path / "run")
    code = run.manifest.code
    used = PROJECT.keys() - {"lab/unused.py"}
    assert code.files == {name: hashlib.sha256((project / name).read_bytes()).hexdigest() for name in used}
    assert all((run.code / name).read_bytes() == (project / name).read_bytes() for name in used)
    assert (code.commit, code.uncommitted, code.not_in_diff) == (head, True, ["notes.txt"])
    assert len(code.rbi) == 64
    git(project, "checkout", ".")
    assert changed_files(run) == ["lab/rewards.py"]
    git(project, "apply", run.code / "uncommitted.diff")
    assert changed_files(run) == []


def test_imports_are_followed_without_running_them(tmp_path, monkeypatch):
    reached = {
        "lab/__init__.py": "import gymnasium\ngymnasium.register('A-v0', entry_point='lab.envs.a:A')\n",
        "lab/envs/a.py": "from ..maths import norm\nfrom .b import *\ndef f():\n    import lab_late\n",
        "lab/envs/b.py": "import importlib, json, rbi.extend, absent\nimportlib.import_module('lab_named')\n",
        "lab/maths.py": "raise SystemExit\nfrom lab.envs import a\n",
        "lab_late.py": "this is not Python",
        "lab_named.py": "import lab_library",
    }
    library = {"lab_library/__init__.py": "", "lab_library-1.0.dist-info/RECORD": ""}
    write(tmp_path, {**reached, **library, "lab/other.py": ""})
    monkeypatch.syspath_prepend(tmp_path)
    assert source_files.find_sources(["lab"]).keys() == reached.keys()
    assert "lab" not in sys.modules


def test_an_entry_point_leads_to_its_file(tmp_path, project, fresh):
    about = {
        "METADATA": "Name: labs\nVersion: 1\n",
        "entry_points.txt": "[rbi.agents]\nmine = lab_agent:Mine",
    }
    write(project / "labs-1.dist-info", about)
    fresh("init", "apex-cartpole", "--run", tmp_path / "run", "agent=mine", f"python_path={project}")
    assert list(Run.open(tmp_path / "run").manifest.code.files) == ["lab_agent.py"]


@pytest.mark.parametrize("lacking", ["git", "repository", "commit"])
def test_a_run_needs_no_git(tmp_path, project, fresh, monkeypatch, lacking):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path))
    if lacking == "commit":
        git(project, "init")
    if lacking == "git":
        commit(project)
        monkeypatch.setenv("PATH", "")
    assert "note" not in fresh("init", "apex-cartpole", "--run", tmp_path / "run")
    run = Run.open(tmp_path / "run")
    assert (run.manifest.code.files, run.manifest.code.commit, run.code.exists()) == ({}, None, False)


def test_a_huge_change_does_not_crowd_a_small_one_out_of_the_diff(project):
    write(project, {"a.ipynb": "", "b.bin": "\0"})
    commit(project)
    write(project, {"a.ipynb": "output\n" * 200_000, "b.bin": "\0\0", "lab/rewards.py": "EACH_STEP = 2\n"})
    checkout = git_module.read_checkout(project / "lab")
    assert b"+EACH_STEP = 2" in checkout.diff and len(checkout.diff) < 1000
    assert checkout.not_in_diff == ["a.ipynb", "b.bin"]


def test_many_runs_ask_git_once(tmp_path, project, monkeypatch):
    head = commit(project)
    asked = []
    monkeypatch.setattr(prepare, "read_checkout", lambda at: asked.append(at) or git_module.read_checkout(at))
    settings = prepare.load_settings("apex-cartpole")
    runs = prepare.create_runs((tmp_path / str(seed), settings, None) for seed in range(3))
    assert [run.manifest.code.commit for run in runs] == [head] * 3 and len(asked) == 1


def test_each_command_names_the_changed_file_and_runs_the_copy_only_if_asked(project, fresh, trained):
    commands = [["eval"], ["demo"], ["replay", "best", "--weights=latest"]]
    assert not any("changed" in fresh(name, trained, *more) for name, *more in commands)
    write(project, {"lab/rewards.py": "EACH_STEP = 3\n", "lab/unused.py": ""})
    note = f"the code has changed since {trained} began: lab/rewards.py. "
    copy = f"python_path={trained / 'code'}"

    for name, *more in commands:
        assert fresh(name, trained, *more).count(note) == 1
        assert "changed" not in fresh(name, trained, *more, copy)
    assert note in fresh("replay", trained, "best", "--verify", code=1)
    assert "re-simulates exactly" in fresh("replay", trained, "best", "--verify", copy)
    assert reward_of_a_step(fresh("eval", trained, "--json")) == pytest.approx(3)
    assert reward_of_a_step(fresh("eval", trained, "--json", copy)) == pytest.approx(1)
    assert later_versions(Run.open(trained)) == []


def test_code_that_has_gone_or_no_longer_fits_is_an_error_that_offers_the_copy(project, fresh, trained):
    advice = f"python_path={trained / 'code'}"
    wider = "    def __init__(self, *given):\n        super().__init__(*given)\n"
    wider += "        self.networks['extra'] = torch.nn.Linear(2, 3)\n"
    write(project, {"lab_agent.py": "import torch\n" + PROJECT["lab_agent.py"] + wider})
    output = fresh("eval", trained, code=2)
    assert advice in output and "extra.weight: none stored, [3, 2] here" in output

    shutil.rmtree(project / "lab")
    (project / "lab_agent.py").unlink()
    for name, *more in (["eval"], ["demo"], ["play"], ["learn"], ["replay", "best", "--verify"]):
        assert advice in fresh(name, trained, *more, code=2)
    assert "cannot change env.id" in fresh("demo", trained, "env.id=Acrobot-v1", code=2)
    assert "changed" not in fresh("train", "--serial", "--run", trained, "stop.updates=3", advice)


def test_a_resume_keeps_each_different_code_once_and_logs_it(project, fresh, trained):
    first = Run.open(trained).manifest.code
    for updates, reward in enumerate([2, 3, 2, 1], 3):
        write(project, {"lab/rewards.py": f"EACH_STEP = {reward}\n"})
        output = fresh("train", "--serial", "--run", trained, f"stop.updates={updates}")
        assert "lab/rewards.py" in output

    run = Run.open(trained)
    assert run.manifest.code == first and changed_files(run) == ["lab/rewards.py"]
    assert later_versions(run) == [
        {**first.files, "lab/rewards.py": hashlib.sha256(f"EACH_STEP = {reward}\n".encode()).hexdigest()}
        for reward in (2, 3)
    ]
    last = output.partition("resumed at update 3: ")[2].splitlines()[0].split()[-1]
    assert reward_of_a_step(fresh("eval", trained, "--json", last)) == pytest.approx(3)
    log = (run.logs / "local.log").read_text()
    assert (log.count(" training lab_agent"), log.count(" resuming lab_agent")) == (1, 4)
    assert log.count("keeps it as") == 2 and log.endswith("finished: reached stop.updates\n")
    assert verify(run).ok


def test_a_run_with_no_record_gets_no_note_and_no_record(project, fresh, trained):
    manifest = json.loads((trained / "run.json").read_text())
    del manifest["code"], manifest["parent"]
    (trained / "run.json").write_text(json.dumps(manifest))
    write(project, {"lab/rewards.py": "EACH_STEP = 3\n"})
    shutil.rmtree(trained / "code")
    assert "changed" not in fresh("train", "--serial", "--run", trained, "stop.updates=3")
    assert "there is no copy" in fresh("eval", trained, f"python_path=[{trained / 'code'}, .]")
    run = Run.open(trained)
    assert (run.manifest.code, later_versions(run), changed_files(run)) == (None, [], [])


def test_a_large_copy_is_packed_into_one_file_that_is_still_imported_and_verified(tmp_path, project, fresh):
    parts = {f"lab/parts/p{number}.py": "" for number in range(150)}
    imports = "".join(f"import lab.parts.p{number}\n" for number in range(150))
    write(project, {**parts, "lab/rewards.py": imports + "EACH_STEP = 5\n"})
    fresh("train", "apex-cartpole", "--serial", "--run", tmp_path / "run", *OWN, *BRIEF)
    run = Run.open(tmp_path / "run")
    (run.code / "lab_agent.py").write_text(PROJECT["lab_agent.py"] + "\n")
    problems = verify(run).problems
    assert problems == ["code has another 'lab_agent.py' than the run was trained with"]
    shutil.copy(project / "lab_agent.py", run.code)

    pack_run(run)
    write(project, {"lab/rewards.py": "EACH_STEP = 1\n"})
    assert count_files(run) < 50 and verify(run).ok
    assert run.manifest.code.files.keys() <= set(zipfile.ZipFile(run.path / "code.zip").namelist())
    output = fresh("eval", run.path, "--json", f"python_path={run.code}")
    assert reward_of_a_step(output) == pytest.approx(5) and "changed" not in output


def test_a_submit_that_slurm_refuses_leaves_no_folder(tmp_path, fresh, trained, monkeypatch):
    for name, text in {"sbatch": "echo no >&2; exit 1", "squeue": "", "scancel": ""}.items():
        write(tmp_path / "bin", {name: f"#!/bin/sh\n{text}\n"})
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    output = fresh("submit", "apex-cartpole", "--run", tmp_path / "new", "--from", trained, *OWN, code=2)
    assert "Slurm refused" in output and not (tmp_path / "new").exists()


def test_a_module_that_was_edited_after_its_import_is_named(project, fresh, trained, caplog):
    write(project, {"lab/rewards.py": "EACH_STEP = 3\n"})
    source_files.log.addHandler(caplog.handler)
    try:
        changed_files(Run.open(trained))
    finally:
        source_files.log.removeHandler(caplog.handler)
    assert "rewards.py has changed since this process imported it" in caplog.text


def test_child_processes_run_the_copy_over_pythonpath_and_their_lines_are_logged(project, trained):
    write(project, {"lab/rewards.py": "raise SystemExit('the original')\n"})
    copy = folder_content(trained / "code")
    env = environment()
    env["PYTHONPATH"] += f":{project}"
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    rbi("train", "--run", trained, "stop.updates=40", f"python_path={Path('..', 'run', 'code')}", env=env)
    assert folder_content(trained / "code") == copy and later_versions(Run.open(trained)) == []
    assert "learner: resuming from" in (trained / "logs/local.log").read_text()


def test_the_log_has_the_traceback_that_ended_a_serial_run(tmp_path, project, fresh):
    broken = "    def loss(self, *given):\n        raise KeyError('my slip')\n"
    write(project, {"lab_agent.py": PROJECT["lab_agent.py"] + broken})
    with pytest.raises(KeyError):
        fresh("train", "apex-cartpole", "--serial", "--run", tmp_path / "run", *OWN, *BRIEF)
    assert (tmp_path / "run/logs/local.log").read_text().endswith("KeyError: 'my slip'\n")


def test_the_diff_leaves_out_files_of_secrets(project):
    secret = [".env", ".env.local", "conf/secrets.yaml", "my key.pem"]
    write(project, dict.fromkeys([*secret, "lab/environment.py"], ""))
    commit(project)
    write(project, {**dict.fromkeys(secret, "TOKEN=1\n"), "lab/environment.py": "A = 1\n"})
    checkout = git_module.read_checkout(project)
    assert b"+A = 1" in checkout.diff and b"TOKEN" not in checkout.diff and checkout.not_in_diff == secret


@pytest.mark.parametrize("kept", [["__main__.py", "lab/__init__.py", "lab/rewards.py"], []])
def test_a_class_of_a_script_or_a_notebook(tmp_path, project, fresh, monkeypatch, kept):
    script = types.ModuleType("__main__")
    text = "import gymnasium\ndef make():\n    return gymnasium.make('CartPole-v1')\n"
    exec(text, vars(script))
    if kept:
        write(project, {"script.py": text + "import lab.rewards\n"})
        script.__file__ = str(project / "script.py")
    monkeypatch.setitem(sys.modules, "__main__", script)
    arguments = ["--serial", "--run", tmp_path / "run", f"python_path={project}", *BRIEF]
    assert "changed" not in fresh("train", "apex-cartpole", "env.id=__main__:make", *arguments)
    assert [*Run.open(tmp_path / "run").manifest.code.files] == kept
    if kept:
        write(project, {"script.py": text})
        output = fresh("eval", tmp_path / "run")
        assert "script.py has changed since this process" in output and "python_path=" not in output

    monkeypatch.setitem(sys.modules, "__main__", types.SimpleNamespace(main=main))
    output = fresh("eval", tmp_path / "run", code=2)
    assert "belongs to a script or a notebook" in output and "python_path" not in output


def test_a_policy_takes_the_copy_that_the_note_offers(project, trained):
    write(project, {"lab/rewards.py": "EACH_STEP = 3\n"})
    for name in [name for name in sys.modules if name.startswith("lab")]:
        del sys.modules[name]
    env = load_policy(trained, python_path=trained / "code").make_env()
    env.reset()
    assert env.step(0)[1] == 1
