"""Data as people hold it."""

import logging
import math
import re
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from helpers import megabytes_printed_by, run_python
from torch.testing import assert_close
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset

from torch_ops import fit_box_cox, fit_yeo_johnson
from torch_ops._power.fit.progress import Progress
from torch_ops.nn import BoxCox, YeoJohnson


class Rows(Dataset):
    def __init__(self, items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]


@pytest.mark.parametrize("fit", [fit_box_cox, fit_yeo_johnson, lambda x: YeoJohnson(3).fit(x).std])
def test_every_container_gives_the_same_fit(fit):
    whole, missing = torch.randint(1, 30, (1100, 3)).square(), torch.rand(1100, 3) < 0.1
    x = whole.float().masked_fill(missing, math.nan)
    frame, masked = pd.DataFrame(x.numpy(), columns=list("abc")), np.ma.array(whole, mask=missing)
    nullable = frame.astype({"a": "Int64", "b": "Float32", "c": "UInt16"})
    polars = pl.DataFrame({c: frame[c].to_numpy() for c in frame}).fill_nan(None)
    forms = [frame, nullable, [frame[:9], nullable[9:]], polars, polars.cast(pl.Int32)]
    forms += [masked, [masked[:9], masked[9:]], np.asfortranarray(x), x.numpy().astype(">f4")]
    forms += [TensorDataset(x, whole), Subset(TensorDataset(x), range(1100)), Rows(x.numpy())]
    forms += [Rows([(row, "label") for row in x]), Rows(masked)]
    for index, data in enumerate(forms):
        assert_close(fit(data), fit(x), msg=f"{index}: {{}}".format)
    assert_close(fit(Rows(x.tolist())).float(), fit(x))


def test_a_series_is_one_feature():
    values = [210, 355, 520, None, None, 170, 38, 51, 95, 140]
    masked = np.ma.masked_equal([value or -1 for value in values], -1)
    numbers = Rows([(value or math.nan, 0) for value in values])
    for data in (masked, pd.Series(values, dtype="Int64"), pl.Series(values), numbers):
        assert fit_box_cox(data).tolist() == pytest.approx([0.0666], abs=1e-4)


@pytest.mark.parametrize("library", [pd, pl])
def test_errors_name_a_frames_column(library):
    with pytest.raises(TypeError, match="column 'city' is not numeric"):
        fit_yeo_johnson(library.DataFrame({"n": [1, 2], "city": ["1", "2"]}))
    with pytest.raises(TypeError, match="column 'day' is not numeric"):
        fit_yeo_johnson(library.DataFrame({"day": np.array([1, 2], "datetime64[ms]")}))
    with pytest.raises(ValueError, match=r"column 1 \('b'\) is all NaN"):
        fit_yeo_johnson(library.DataFrame({"a": [True, False], "b": [math.nan] * 2}))
    with pytest.raises(ValueError, match="the same columns"):
        fit_yeo_johnson([library.DataFrame({name: [1, 2]}) for name in "ab"])


def test_a_dataset_of_sequences_with_the_features_first():
    x = torch.rand(7, 3, 20)
    assert_close(BoxCox(3, dim=1).fit(Rows(x)).state_dict(), BoxCox(3).fit(x.mT).state_dict())


@pytest.mark.parametrize("kind", [BoxCox, YeoJohnson])
def test_a_loader_that_drops_a_rare_flag(kind):
    x, outcomes = torch.zeros(1000, 1), set()
    x[5] = 1
    for _ in range(40):
        try:
            layer = kind(1).fit(DataLoader(x, batch_size=128, shuffle=True, drop_last=True))
            outcomes.add(round(layer(x).max().item()))
        except ValueError as error:
            outcomes.add(re.search("column 0 changed .* drop_last=False", str(error)) and "error")
    assert outcomes == {30, "error"}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", [BoxCox, YeoJohnson])
def test_a_loader_that_drops_ordinary_rows(kind):
    x = torch.randn(1000, 4).exp() - torch.arange(4)
    layer = kind(4).fit(DataLoader(x, batch_size=128, shuffle=True, drop_last=True))
    assert (layer(x) - kind(4).fit(x)(x)).abs().mean() < 0.05


def test_a_long_fit_logs_its_passes(caplog, monkeypatch):
    with caplog.at_level(logging.INFO, "torch_ops"):
        monkeypatch.setattr("torch_ops._power.fit.progress._QUIET_SECONDS", math.inf)
        fit_box_cox(torch.rand(50))
        assert caplog.messages == []
        monkeypatch.setattr("torch_ops._power.fit.progress._QUIET_SECONDS", 0)
        fit_box_cox(torch.rand(50))
    assert caplog.messages[1].startswith("fit: pass 2 over the data")


def test_only_a_long_fit_in_a_terminal_draws_a_bar(capsys, monkeypatch):
    def drawn(quiet_seconds, is_terminal):
        monkeypatch.setattr("torch_ops._power.fit.progress._QUIET_SECONDS", quiet_seconds)
        monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
        with Progress() as progress:
            progress.add_rows(400)
            progress.end_pass()
            time.sleep(0.15)  # tqdm draws at most ten times a second.
            progress.add_rows(100)
        return capsys.readouterr().err

    assert drawn(1000, True) == drawn(0.01, False) == ""
    assert re.search(r"fit: pass 2: +25%.* 100/400", drawn(0.01, True))


def test_the_bar_can_be_turned_off(capsys, monkeypatch):
    monkeypatch.setattr("torch_ops._power.fit.progress._QUIET_SECONDS", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("TQDM_DISABLE", "1")
    fit_box_cox(torch.rand(50))
    assert capsys.readouterr().err == ""


def test_a_fit_needs_no_real_stderr(monkeypatch):
    x = torch.rand(50)
    expected = fit_box_cox(x)
    monkeypatch.setattr("sys.stderr", SimpleNamespace(write=len, flush=lambda: None))
    assert fit_box_cox(x) == expected


def test_a_fit_starts_no_thread_and_leaves_the_start_method_open():
    code = """
        import multiprocessing, threading, torch, torch_ops

        torch_ops.fit_box_cox(torch.rand(50))
        print(threading.active_count(), multiprocessing.get_start_method(allow_none=True))
    """
    assert run_python(code).split() == ["1", "None"]


def test_no_layout_is_copied_whole(tmp_path):
    code = """
        import numpy as np, torch, torch_ops

        x = np.lib.format.open_memmap("x.npy", "w+", np.float32, (8, 2, 2_500_000))
        x[:] = np.linspace(1, 2, x.shape[-1], dtype=np.float32)
        x, written = np.load("x.npy", "r"), x  # so that the peak so far is what is in use
        x.sum()
        torch_ops.nn.BoxCox(2).fit(torch.rand(9, 2))
        before = peak()
        torch_ops.fit_box_cox(x.reshape(16, -1).T)
        torch_ops.nn.BoxCox(2, dim=1).fit(x[::-1])
        print(peak() - before)
    """
    assert megabytes_printed_by(code, cwd=tmp_path) < 80  # of 160 MB
