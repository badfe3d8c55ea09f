"""Which versions of SB3 keep the fast engine, and what the user is told about the others."""

import stable_baselines3


def test_an_untested_sb3_version_falls_back(cli, monkeypatch):
    monkeypatch.setattr(stable_baselines3, "__version__", "2.99.0")
    run = cli.train()
    for each_run in (run, cli.json("runs", "show", run["evaluation"]["id"])):
        assert each_run["engine"] == "stock"
        assert "SB3 2.99.0" in each_run["provenance"]["engine_reason"]
