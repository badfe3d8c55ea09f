"""A compiled look-up in a pandas frame gives what pandas gives, or is left to it."""

import numpy as np
import pandas as pd
import pytest
from traced_operations import Path, described, function_of

from agentctl.agents.envs.tracing.machine import MISSED
from agentctl.agents.envs.tracing.trace import Unsupported

ROWS = 40


def floats():
    return pd.DataFrame(np.random.default_rng(0).normal(size=(ROWS, 3)), columns=list("xyz"))


def with_gaps():
    frame = floats()
    frame.loc[::4, "x"] = np.nan
    return frame


FRAMES = {
    "floats": floats,
    "by columns": lambda: pd.DataFrame({name: floats()[name] for name in "xyz"}),
    "with NaN": with_gaps,
    "with integers": lambda: floats().assign(y=np.arange(ROWS)),
    "float32": lambda: floats().astype("f4"),
    "with bools": lambda: floats().assign(z=np.arange(ROWS) % 3 == 0),
    "with text": lambda: floats().assign(w=[f"t{i}" for i in range(ROWS)]),
    "with dates": lambda: floats().assign(w=pd.date_range("2020", periods=ROWS)),
    "dated": lambda: floats().set_index(pd.date_range("2020", periods=ROWS)),
    "shifted": lambda: floats().iloc[3:],
    "shuffled": lambda: floats().sample(frac=1, random_state=0),
    "every other": lambda: floats().iloc[::2],
}
# On the frame `a`, at the row `b`. Each has to compile for a frame of floats.
USUAL = """a.iloc[b]['x']; a.iloc[b].x; a['x'].iloc[b]; a.x[b]; a.loc[b, 'x']; a.at[b, 'y']
    a.iat[b, 1]; a.iloc[b, 0]; a['x'].values[b]; a.values[b].copy(); a.iloc[b].values.copy()
    a['x'].iloc[b - 3 : b].values.copy(); a.iloc[b - 3 : b].to_numpy().flatten(); len(a); a.shape
    a.loc[b - 2 : b, 'x'].values.sum(); a.loc[b, ['x', 'y']].values.astype('f4'); a.index[b]
    a.iloc[b][['x', 'z']].tolist(); a.iloc[b - 3 : b].values.mean(axis=0)
    a['x'].iloc[b - 5 : b].mean(); a['x'][b - 5 : b].std(); a['y'].iloc[:b].max(); a.iloc[b].sum()
    np.array(a.iloc[b], dtype='f4'); np.mean(a['x'].iloc[:b]); np.std(a['x'].iloc[b - 4 : b])
    (a['x'].iloc[b - 3 : b] / a['x'].iloc[b] - 1).values.copy(); a.iloc[b].drop('y').tolist()
    a.iloc[b, 1:].values.copy(); a.loc[b, 'x':'y'].tolist(); list(a.columns); 'x' in a
    np.append(a.iloc[b], 1); a.drop(columns='x').iloc[b].to_numpy('f4'); a.iloc[b].name
    a.iloc[-b]['y']; a.loc[b].tolist()"""
# What is kept, with its layout, its memory and whether it can be written.
ODD = """a.iloc[b].values; a.values[b]; a['x'].values[b:]; a.iloc[b - 3 : b].values; a.iloc[b]['w']
    a[['x', 'y']].values[b]; a.iloc[b][['x', 'y']].to_numpy(); a.iloc[b].values[:2].astype(float)
    a.iloc[b].astype('f8').values; np.asarray(a.iloc[b - 2 : b]); a['x'].iloc[b:b].mean()
    a.iloc[b]['x'] + a.iloc[b]['z']; a['z'].iloc[:b].sum(); (a.iloc[b] * 2).values; a.w[b]
    a[['x', 'y']].iloc[b - 3 : b].values.mean(axis=0)
    a.iloc[b - 3 : b][['y', 'x']].to_numpy('f4').sum()"""


def expressions(text):
    return [each.strip() for line in text.splitlines() for each in line.split("; ")]


def outcome(function, frame, row):
    known = [block.values for block in frame._mgr.blocks if isinstance(block.values, np.ndarray)]
    try:
        result = function(frame, row)
    except Exception as error:
        return repr(error)
    return result if result is MISSED else described(result, known)


@pytest.mark.slow
@pytest.mark.parametrize("name", FRAMES)
@pytest.mark.filterwarnings("error")
def test_look_ups_equal_those_of_pandas(name):
    frame, others = FRAMES[name](), [make() for make in FRAMES.values()]
    for source in expressions(USUAL) + expressions(ODD):
        function = function_of(source, 2)
        is_needed = name in ("floats", "by columns") and source in expressions(USUAL)
        try:
            path = Path(function, (frame, 9))
        except Unsupported as reason:
            assert not is_needed, f"{source} {reason}"
            continue
        assert not is_needed or path(frame, 12) is not MISSED, source
        trials = [(frame, row) for row in (9, 12, 8, 0, 1, 3, -1, ROWS - 1, ROWS, 99)]
        for at in trials + [(other, 12) for other in others]:
            ours = outcome(path, *at)
            assert ours is MISSED or ours == outcome(function, *at), (source, at[1], at[0].dtypes)


@pytest.mark.parametrize(
    "change",
    [
        "frame.loc[9, 'x'] = 5.0",
        "frame['x'] = frame['x'] * 2",
        "frame['x'] = 1",
        "frame.insert(0, 'new', 1.0)",
        "frame.columns = list('yxz')",
        "frame.index += 1",
        "frame.sort_values('y', inplace=True)",
        "del frame['y']",
        "frame *= 2",
    ],
)
@pytest.mark.parametrize("source", ["a.loc[b, 'x']", "a.iloc[b].values.copy()", "a['x'].values[b]"])
def test_a_frame_that_python_has_changed_is_read_anew(source, change):
    frame, function = floats(), function_of(source, 2)
    path = Path(function, (frame, 9))
    assert outcome(path, frame, 9) == outcome(function, frame, 9)
    function_of(f"frame = a; {change}; None", 1)(frame)
    assert outcome(path, frame, 9) in (MISSED, outcome(function, frame, 9))


@pytest.mark.parametrize("source", ["a.loc[b, 'x'] = 1.0; 0", "a['x'] += 1; 0", "a.iloc[b]"])
def test_a_step_that_changes_or_keeps_a_frame_is_pythons(source):
    frame = floats()
    with pytest.raises(Unsupported, match="pandas"):
        Path(function_of(source, 2), (frame, 9))
    assert frame.equals(floats())
