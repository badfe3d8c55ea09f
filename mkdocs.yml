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
  - How to:
      - docs/how-to/from-rl-zoo.md
      - docs/how-to/from-a-script.md
      - docs/how-to/slurm.md
      - docs/how-to/ray.md
      - docs/how-to/several-agents.md
      - docs/how-to/battery.md
      - docs/how-to/demonstrations.md
      - docs/how-to/deploy.md
      - docs/how-to/summarize-a-table.md
      - docs/how-to/slow-run.md
  - Concepts:
      - docs/runs.md
      - docs/scripts.md
      - docs/validation.md
      - docs/baselines.md
      - docs/code.md
      - docs/resume.md
      - docs/engines.md
      - docs/networks.md
      - docs/compiled-envs.md
      - docs/connectors.md
      - docs/experiments.md
      - docs/results.md
      - docs/grids.md
      - docs/episodes.md
      - docs/sharing.md
      - docs/secrets.md
      - docs/glossary.md
  - Reference:
      - docs/command-line.md
      - docs/commands.md
      - docs/settings.md
      - docs/json.md
      - docs/api.md
      - docs/metrics.md
      - docs/combinations.md
      - docs/callbacks.md
      - docs/batched-envs.md
      - docs/beyond-sb3.md
      - docs/prioritized-replay.md
      - docs/multi-agent.md
      - docs/offline.md
      - docs/env-runners.md
      - docs/clusters.md
      - docs/dashboard.md
      - docs/importing.md
      - docs/zoo.md
      - docs/deploy.md
      - docs/tables.md
      - docs/store.md
  - Project:
      - docs/benchmarks.md
      - CHANGELOG.md
      - docs/architecture.md
      - CONTRIBUTING.md
