"""The examples in the docstrings of every module."""

import doctest
import importlib
import pkgutil

import pytest

import torch_ops

MODULES = [module.name for module in pkgutil.walk_packages(torch_ops.__path__, "torch_ops.")]


def is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("torch_ops")


@pytest.mark.parametrize("name", ["torch_ops", *(m for m in MODULES if "._lib" not in m)])
def test_the_examples_of_a_module(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(verbose=False)
    finder = doctest.DocTestFinder()
    # A public name says that it comes from its public module, which hides it from its own.
    finder._from_module = lambda _, value: is_ours(value)
    # An example starts with no names, so it must import all that it uses.
    for example in finder.find(importlib.import_module(name), globs={}):
        runner.run(example)
    assert runner.failures == 0
