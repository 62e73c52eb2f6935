"""Which value a name has, when the notebook and tensorsh both assign it."""

import weakref

import numpy as np
import pytest


def test_cells_share_variables_and_functions(run, read):
    run("%%tensor\na = i32([1, 2])\ntwice(x) = x * 2", "%%tensor\nb = twice(a)")
    assert read("a + b") == [3, 6]


def test_the_notebook_is_read_as_it_is_now(run, read):
    run("x = np.array([1, 2]); n = 10", "%tensor scaled() = x * n")
    assert read("scaled()") == [10, 20]
    run("x[0] = 5; n = 2")
    assert read("scaled()") == [10, 4]


def test_tensorsh_changes_neither_a_python_name_nor_its_array(shell, run, read):
    run("x = np.array([1, 2])", "%%tensor\nx[0] = 9\ny = x")
    assert read("y") == [9, 2]
    assert shell.user_ns["x"].tolist() == [1, 2]
    assert "y" not in shell.user_ns


def test_what_is_kept_does_not_follow_the_array_it_came_from(shell, run, read):
    run(
        "x = np.array([1, 2])",
        "%%tensor -o out\nkept = x[:]\nout = x",
        "same = %tensor x",
        "x[0] = 7",
    )
    assert read("kept") == shell.user_ns["out"].tolist() == shell.user_ns["same"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("first", "loop"),
    [
        ("x = np.zeros(1)", "for t in (0, 1, 1, 2):\n    x[:] = t"),
        ("x = np.zeros(1)", "for t in (0, 1, 1, 2):\n    x.fill(t)"),
        ("x = np.zeros(1); view = x[:]", "for t in (0, 1, 1, 2):\n    view[0] = t"),
        ("x = np.zeros(1)", "for t in (0, 1, 0, 1):\n    x += t"),
        ("x = [0]", "for t in (0, 1, 1, 2):\n    x[0] = t"),
        ("", "for x in (0, 1, 1, 2):"),
        ("", "for t in (0, 1, 1, 2):\n    (x := t)"),
        ("", "for t in (0, 1, 1, 2):\n    globals()['x'] = t"),
    ],
)
def test_python_s_value_is_never_stale(shell, run, first, loop):
    body = "y = %tensor x = f16(x) + 10; sum(x)\n    seen.append(float(y))"
    cell = run(f"seen = []\n{first}\n{loop}\n    {body}")
    assert (shell.user_ns["seen"], cell.stderr) == ([10, 11, 11, 12], "")


def test_a_cell_that_assigns_python_s_name_gives_the_same_each_time(run):
    run("n = 3")
    assert [run("%%tensor\nn += 1\nn").texts for _ in range(2)] == [["4"], ["4"]]


def test_a_reader_is_told_once_that_an_assignment_has_ended(run):
    assert run("n = 3", "%tensor n = 5", "%tensor 1").stderr == ""
    first, second = run("%%tensor\nn"), run("%%tensor\nn")
    assert (first.texts, second.texts, second.stderr) == (["3"], ["3"], "")
    assert "`n` is Python's" in first.stderr and "In[2]" in first.stderr


def test_an_assignment_that_is_handed_back_lasts(run):
    cell = run("n = 3", "%tensor n = 4", "%%tensor -o n\nn = 5", "%%tensor -o n\nn", "%%tensor\nn")
    assert (cell.texts, cell.stderr) == (["5"], "")


def test_a_new_python_variable_replaces_the_session_s(run, read):
    run("%tensor x = 100", "x = 4")
    assert read("x") == 4


@pytest.mark.parametrize("python", ["x = {'not', 'data'}", "x = [object()]", "import os as x"])
def test_python_that_assigns_no_data_leaves_the_variable(run, read, python):
    run("%tensor x = 100", python)
    assert read("x") == 100


def test_a_function_outlives_a_python_variable_of_its_name(run, read):
    run("%tensor f(x) = x + 1", "f = 3; mean = 0.5")
    assert read("f(mean([1, 3]) + mean)") == 3.5


def test_a_name_that_was_handed_back_can_be_changed_in_python(run, read):
    run("%%tensor -o y\ny = i32([1, 2])", "y = np.asarray(y) * 10")
    assert read("y") == [10, 20]
    run("%%tensor -o y\ny = y + 1")
    assert read("y") == [11, 21]


def test_a_python_function_lends_its_own_variables_for_the_call(shell, run, read):
    run("%tensor x = 100", "def f(x):\n    y = %tensor x + 1\n    return y\nresult = f(1)")
    assert shell.user_ns["result"] == 2
    assert read("x") == 100


@pytest.mark.parametrize("name", ["_", "__", "_1", "_i1", "In", "Out", "exit"])
def test_ipython_s_history_is_not_read(shell, attempt, name):
    shell.run_cell("41 + 1", store_history=True)
    assert attempt(f"%tensor {name}").error.cause == f"unknown name `{name}`"


def test_a_shared_array_is_freed_by_del(shell, run):
    run("x = np.ones(3)", "%tensor x = x + 1")
    array = weakref.ref(shell.user_ns["x"])
    run("del x")
    assert array() is None


def test_a_python_function_is_called_and_explained_in_its_cell(shell, run, read):
    run("%tensor f(x) = 0", "def f(x):\n    return x * x")
    cell = shell.execution_count - 1
    assert read("f(f16(3))") == 9
    assert f"In[{cell}]:2:12" in run("%%tensor\n:explain f(f16(300))").outputs[0]["text/plain"]


def test_only_the_users_functions_hide_built_ins(run, read):
    run("from math import exp\nfrom numpy import sum\ndef relu(x): return x - 1")
    assert read("sum(exp(f16([0, 0]))), relu(f16(5)), f16(5).relu()") == [2, 4, 5]


def test_a_dict_is_a_collection(run, read):
    run("d = {'w': np.ones(2)}")
    assert read('d["w"] * 2') == [2, 2]


def test_a_pathlib_path_is_a_path(shell, run, read, tmp_path):
    shell.user_ns["path"] = tmp_path / "dump.npy"
    run("%tensor save(path, i8([1, 2]))")
    assert read("load(path)") == [1, 2]


def test_reloading_keeps_the_variables(run, read):
    run("%tensor x = 1", "%reload_ext tensorsh")
    assert read("x") == 1


@pytest.mark.frameworks
def test_tensors_of_pytorch_and_jax(run, read):
    run(
        "import torch, jax.numpy as jnp",
        "t = torch.tensor([1.5, 2], dtype=torch.bfloat16, requires_grad=True)",
        "j = jnp.array([1, 2], jnp.float16)",
    )
    assert read("t * j") == np.float32([1.5, 4]).tolist()
