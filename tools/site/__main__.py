"""Build the site without a network. Any warning fails the build."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from . import pages
from .getting import Repository


def build(sources: Path, out: Path) -> int:
    """Replace `out` with the site, unless Sphinx complains. What is in `sources/extra` is only copied."""
    with tempfile.TemporaryDirectory() as name:
        html, cache = Path(name, "html"), Path(name, "cache")
        options = [
            "--quiet",
            "--fail-on-warning",
            "--conf-dir",
            Path(__file__).parent,
            "--doctree-dir",
            cache,
        ]
        status = subprocess.call([sys.executable, "-m", "sphinx", *map(str, [*options, sources, html])])
        if status == 0:
            (html / ".nojekyll").touch()  # or GitHub Pages hides the folders that start with _
            if (sources / "extra").exists():
                shutil.copytree(sources / "extra", html, dirs_exist_ok=True)
            shutil.rmtree(out, ignore_errors=True)
            shutil.copytree(html, out)
    return status


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python run.py site", description=__doc__)
    parser.add_argument(
        "out", nargs="?", type=Path, default=pages.ROOT / "build/site", help="default: build/site"
    )
    parser.add_argument(
        "--repository",
        metavar="URL",
        type=Repository.parse,
        default=os.environ.get("COURSE_UTILS_REPOSITORY") or None,
        help="the course's public address, for the clone line and Colab (default: $COURSE_UTILS_REPOSITORY)",
    )
    options = parser.parse_args(arguments)
    out, repository = options.out, options.repository
    earlier = out / "api/course_utils.html"
    if out.exists() and not earlier.exists() and (out.is_file() or any(out.iterdir())):
        parser.error(f"{out} holds something other than this site. Name an empty or a new folder.")
    if (out / ".git").exists():
        parser.error(
            f"{out} is a git repository, and building replaces the folder. Build elsewhere, then copy."
        )
    with tempfile.TemporaryDirectory() as name:
        pages.gather(Path(name), repository)
        status = build(Path(name), out)
    print("The site was not built." if status else f"Open {out / 'index.html'}")
    if repository and not status:
        print(repository.advice())
    return status


if __name__ == "__main__":
    sys.exit(main())
