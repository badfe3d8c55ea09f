# `make docs` builds the manual into site/, and `mkdocs serve` shows it while you edit.
site_name: agentctl
strict: true
hooks: [docs/site/hooks.py]
theme:
  name: readthedocs
  # It would be loaded from another host.
  highlightjs: false
extra_css: [docs/site/style.css]
plugins: [search]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Overview: README.md
  - docs/tutorial.md
  - Switch:
      - docs/scripts.md
      - docs/how-to/from-a-script.md
      - docs/how-to/from-rl-zoo.md
      - docs/importing.md
  - Train:
      - docs/runs.md
      - docs/settings.md
      - docs/code.md
      - docs/resume.md
      - docs/callbacks.md
      - docs/connectors.md
      - docs/beyond-sb3.md
      - docs/multi-agent.md
      - docs/offline.md
      - docs/tables.md
  - Judge:
      - docs/check.md
      - docs/experiments.md
      - docs/results.md
      - docs/validation.md
      - docs/baselines.md
      - docs/grids.md
      - docs/episodes.md
      - docs/how-to/battery.md
      - docs/dashboard.md
  - Go faster:
      - docs/how-to/slow-run.md
      - docs/engines.md
      - docs/networks.md
      - docs/compiled-envs.md
      - docs/batched-envs.md
      - docs/env-runners.md
      - docs/clusters.md
  - Share:
      - docs/sharing.md
      - docs/secrets.md
      - docs/deploy.md
  - Reference:
      - docs/command-line.md
      - docs/commands.md
      - docs/json.md
      - docs/api.md
      - docs/metrics.md
      - docs/combinations.md
      - docs/store.md
      - docs/glossary.md
  - Project:
      - docs/benchmarks.md
      - CHANGELOG.md
      - docs/architecture.md
      - CONTRIBUTING.md
