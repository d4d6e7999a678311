"""Write docs/reference/ from the docstrings, the command line's parser and the settings. `make docs` runs this."""

from pathlib import Path

from docs.tools import commands, keys, names

FOLDER = Path(__file__).parents[1] / "reference"
NOTICE = "<!-- `make docs` writes this page from the code. -->"


def pages() -> dict[Path, str]:
    parts = {"python.md": names.page(), "commands.md": commands.page(), "keys.md": keys.page()}
    return {FOLDER / name: "\n\n".join([title, NOTICE, *rest]) + "\n" for name, (title, *rest) in parts.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8", newline="\n")
