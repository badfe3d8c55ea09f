"""Gives the site the repository's layout, so that the same relative links work in both."""

from pathlib import Path

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[2]
PUBLISHED = (
    *("*.md", "docs/**/*.md", "docs/picture/*.svg", "docs/picture/*.png", "docs/site/*.css"),
    *("examples/*.py", "agentctl.toml", "agents/specs/presets.toml", "agents/specs/allowlist.py"),
)


def on_files(files, config):
    of_theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = sorted(path.relative_to(ROOT) for pattern in PUBLISHED for path in ROOT.glob(pattern))
    place = str(ROOT), config.site_dir, config.use_directory_urls
    return Files([*of_theme, *(File(path.as_posix(), *place) for path in paths)])
