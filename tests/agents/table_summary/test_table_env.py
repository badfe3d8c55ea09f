"""The table-summary env against brute force, on a table with gaps and short columns."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from sample_tables import write_awkward, write_planted

from agentctl.agents.errors import SpecError
from agentctl.agents.table_summary.moves import K, operator_of

ENV = "agentctl.agents.table_summary:agentctl/TableSummary-v0"


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    return write_awkward(tmp_path_factory.mktemp("tables") / "awkward.csv")


def make(table, **arguments):
    return gym.make(ENV, table=table, **arguments).unwrapped


def random_action(env, generator):
    return int(generator.choice(np.flatnonzero(env.action_masks())))


class BruteForce:
    """Descriptions are {column: bin}, and sets are frozensets of rows."""

    def __init__(self, env):
        self.sets = env.table.sets
        self.columns, self.least = self.sets.columns, self.sets.min_rows

    def described(self, items):
        return {self.sets.column_of[item]: self.sets.bin_of[item] for item in items}

    def rows(self, description):
        matches = np.ones(self.sets.row_count, bool)
        for column, code in description.items():
            matches &= self.columns[column].codes == code
        return frozenset(np.flatnonzero(matches).tolist())

    def result(self, own, operator, column):
        ordered = [c for c, code in own.items() if code < self.columns[c].ordered]

        def shifted(columns, shifts):
            moved = [own | {c: own[c] + shift for c in columns} for shift in shifts]
            return [d for d in moved if all(0 <= d[c] < self.columns[c].ordered for c in columns)]

        candidates = []
        if operator == "by_facet" and column not in own:
            candidates = [own | {column: code} for code in range(len(self.columns[column].labels))]
        elif operator == "by_superset" and len(own) >= 2:
            candidates = [{c: own[c] for c in own if c != dropped} for dropped in sorted(own)]
        elif operator == "by_neighbors" and column in ordered:
            candidates = shifted([column], (-1, 0, 1))
        elif operator == "by_distribution" and len(ordered) >= 2:
            candidates = shifted(ordered, [shift for shift in range(-20, 21) if shift])
        found = [
            rows for rows in dict.fromkeys(map(self.rows, candidates)) if len(rows) >= self.least
        ]
        return set(
            sorted(found, key=lambda rows: -len(rows))[: 3 if operator == "by_superset" else K]
        )

    def scores(self, summary):
        spreads, centres = np.zeros(len(summary)), [[] for _ in summary]
        for column, (index, rows) in itertools.product(self.columns, enumerate(map(list, summary))):
            if column.ordered:
                values = column.raw.values
                scores = np.nan_to_num((values - np.nanmean(values)) / np.nanstd(values)).clip(
                    -5, 5
                )
                spreads[index] += scores[rows].std()
                centres[index] += [scores[rows].mean()]
            else:
                own, table = (
                    np.bincount(codes, minlength=len(column.labels)) / len(codes)
                    for codes in (column.codes[rows], column.codes)
                )
                spreads[index] += np.sqrt((1 - own @ own) / (1 - table @ table))
                centres[index] += list(own / 2)
        gaps = [np.abs(np.subtract(*pair)).sum() for pair in itertools.combinations(centres, 2)]
        width = len(self.columns)
        return min(1 / (spreads / width + 0.01)), min(gaps) / width


@pytest.mark.parametrize("operators", ["all", "traditional"])
@pytest.mark.slow
def test_masks_moves_and_scores_equal_brute_force(awkward, operators):
    env = make(awkward, start="random", operators=operators, steps=25, bins=12, min_rows=4)
    brute, generator, used = BruteForce(env), np.random.default_rng(0), set()
    allowed = (
        "by_facet",
        "by_superset",
        *["by_neighbors", "by_distribution"] * (operators == "all"),
    )
    for seed in range(2):
        env.reset(seed=seed)
        played, seen, is_over = set(), set(), False
        while not is_over:
            slots = [brute.described(each) for each in env.summary]
            shown = set(map(brute.rows, slots))
            seen |= shown
            legal = {}
            for (slot, own), move in itertools.product(
                enumerate(slots), range(env.table.moves.count)
            ):
                operator, column = operator_of(move, len(brute.columns))
                result = brute.result(own, operator, column) if operator in allowed else set()
                if len(result) >= 2 and result != shown and (brute.rows(own), move) not in played:
                    legal[slot * env.table.moves.count + move] = (
                        operator,
                        result,
                        brute.rows(own),
                        move,
                    )
            assert np.flatnonzero(env.action_masks()).tolist() == (
                sorted(legal) or [env.action_space.n - 1]
            )
            if not legal:
                is_over = env.step(env.action_space.n - 1)[2]
                continue
            # Each operator equally often, so that the rare ones are played too.
            wanted = generator.choice(sorted({each[0] for each in legal.values()}))
            action = generator.choice([a for a in legal if legal[a][0] == wanted])
            _, result, rows, move = legal[action]
            played.add((rows, move))
            _, _, is_over, _, info = env.step(action)
            used.add(info["move"]["operator"])
            assert {brute.rows(brute.described(each)) for each in env.summary} == result
            assert sorted(each["size"] for each in info["sets"]) == sorted(map(len, result))
            expected = *brute.scores(result), len(result - seen) / len(result)
            assert tuple(info["raw_scores"].values()) == pytest.approx(expected, rel=2e-3)
            assert info["sets_seen"] == len(seen | result)
            assert (
                info["coverage"]
                == len(frozenset().union(*seen, *result)) / env.table.sets.row_count
            )
    assert used == set(allowed)


def test_bins_are_of_equal_frequency_and_useless_columns_are_reported(awkward):
    table = make(awkward, bins=4).table
    assert table.dropped == {
        "row": "id-like",
        "code": "id-like",
        "same": "constant",
        "void": "empty",
    }
    columns = {column.name: column for column in table.sets.columns}
    assert np.bincount(columns["height"].codes).tolist() == [150] * 4
    assert columns["rare"].labels == ["0", "1"]
    assert columns["town"].labels[3:] == ["other", "missing"]
    assert (columns["gappy"].ordered, columns["gappy"].labels[-1]) == (4, "missing")
    for column in (columns["height"], columns["gappy"]):
        for code, label in enumerate(column.labels[: column.ordered]):
            values = column.raw.values[column.codes == code]
            assert list(map(float, label.split(" to "))) == [values.min(), values.max()]


@pytest.mark.parametrize(
    "arguments", [{}, {"start": "random", "label": "town", "targets": "concentrated"}]
)
def test_gymnasiums_checker_passes(awkward, arguments):
    check_env(make(awkward, **arguments), skip_render_check=True)


@pytest.mark.parametrize(
    ("weights", "novelty"),
    [
        ("LO", [0.1] * 3),
        ("balanced", [1 / 3] * 3),
        ("high_novelty", [0.8] * 3),
        ("decreasing", [1, 0.25, 0]),
        ("IC", [0, 0.75, 1]),
    ],
)
def test_greedy_is_paid_what_it_predicted_under_each_weighting(awkward, weights, novelty):
    env = make(awkward, weights=weights, steps=3)
    observations = [env.reset(seed=0)[0]]
    for step, share in enumerate(novelty):
        best = env.utilities().max()
        observation, reward, terminated, truncated, info = env.step(env.greedy_action())
        assert reward == best > 0
        assert list(info["weights"].values()) == pytest.approx([(1 - share) / 2] * 2 + [share])
        assert reward == pytest.approx(
            sum(info["weights"][k] * v for k, v in info["scores"].items())
        )
        assert (terminated, truncated) == (step == 2, False)
        # Beyond the clock, which alone would make it differ.
        assert np.count_nonzero(observation != observations[-1]) > 10
        observations.append(observation)


def test_a_seed_repeats_whatever_was_played_before(awkward, tmp_path):
    def episode(env, seed):
        generator = np.random.default_rng(seed)
        env.reset(seed=seed)
        return [env.step(random_action(env, generator))[1::3] for _ in range(20)]

    used = make(awkward, start="random")
    other = episode(used, 1)
    assert (
        episode(used, 2)
        == episode(make(write_awkward(tmp_path / "copy.csv"), start="random"), 2)
        != other
    )


def test_random_moves_score_about_a_half(awkward):
    env, generator, scores = make(awkward, start="random", steps=10), np.random.default_rng(0), []
    for seed in range(40):
        env.reset(seed=seed)
        scores += [env.step(random_action(env, generator))[4].get("scores") for _ in range(10)]
    for name in ("uniformity", "diversity"):
        assert np.mean([each[name] for each in scores if each]) == pytest.approx(0.5, abs=0.1)


def test_an_illegal_action_changes_nothing_and_restart_is_legal_only_when_stuck(awkward):
    env = make(awkward, columns=["rare", "grade"], operators="traditional", start="whole")
    _, before = env.reset(seed=0)
    restart = env.action_space.n - 1
    _, reward, _, _, info = env.step(restart)
    assert (reward, info["move"]["operator"], info["sets"]) == (0, "illegal", before["sets"])
    while not env.action_masks()[restart]:
        assert not env.step(env.greedy_action())[2]
    assert env.action_masks().sum() == 1
    assert env.step(env.greedy_action())[4]["move"]["operator"] == "restart"


@pytest.mark.parametrize("targets", [[3, 50, 53, 400], "scattered", "concentrated", "b"])
def test_familiarity_pays_the_rise_in_each_targets_best_purity(tmp_path, targets):
    env = make(write_planted(tmp_path / "planted.csv"), label="cluster", targets=targets)
    brute, generator, labels = BruteForce(env), np.random.default_rng(0), env.table.label.codes
    env.reset(seed=1)
    wanted = set(env._familiarity._targets.tolist())
    assert len(set(labels[list(wanted)])) == {"scattered": 4, "concentrated": 1, "b": 1}.get(
        str(targets), 4
    )
    best = dict.fromkeys(wanted, 0.0)

    def gain():
        before = sum(best.values())
        for rows in (brute.rows(brute.described(each)) for each in env.summary):
            best.update(
                {row: max(best[row], len(rows & wanted) / len(rows)) for row in rows & wanted}
            )
        return (sum(best.values()) - before) / len(wanted)

    gain()
    rewards = [(env.step(random_action(env, generator))[1], gain()) for _ in range(50)]
    paid, expected = zip(*rewards, strict=True)
    assert paid == pytest.approx(expected) and sum(paid) > 0


def test_greedy_finds_planted_clusters_without_seeing_their_label(tmp_path):
    env = make(write_planted(tmp_path / "planted.csv"), label="cluster", start="whole")
    assert "cluster" not in [column.name for column in env.table.sets.columns]
    assert set(env.reset(seed=0)[1]["best_purity"].values()) == {0.25}
    for _ in range(50):
        info = env.step(env.greedy_action())[4]
    assert min(info["best_purity"].values()) > 0.95
    swap = make(tmp_path / "planted.csv", label="cluster").reset(seed=0)[1]
    assert min(swap["best_purity"].values()) > 0.95


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weights": "balance"}, "Did you mean balanced"),
        ({"columns": ["heigth", "rare"]}, "Did you mean height"),
        ({"label": "towns"}, "Did you mean town"),
        ({"steps": 0}, "steps is a whole number"),
        ({"targets": "scattered"}, "needs a label"),
        ({"targets": [600]}, "from 0 to 599"),
        ({"min_rows": 400}, "Two groups need 800"),
    ],
)
def test_a_bad_argument_is_named(awkward, arguments, message):
    with pytest.raises(SpecError, match=message):
        make(awkward, **arguments)
