"""Writes tutorial.ipynb from tutorial.md: python docs/make_notebook.py"""

import re
from pathlib import Path

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

FOLDER = Path(__file__).parent


def notebook() -> nbformat.NotebookNode:
    page = (FOLDER / "tutorial.md").read_text(encoding="utf-8")
    page = page.replace(" [The notebook](tutorial.ipynb) has the same steps.", "")
    cells = []
    for place, text in enumerate(re.split(r"```python\n(.*?)```", page, flags=re.DOTALL)):
        is_code = place % 2 == 1
        new_cell = new_code_cell if is_code else new_markdown_cell
        cells.append(new_cell(text.strip(), id=f"cell-{place}"))
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return new_notebook(cells=cells, metadata={"kernelspec": kernel})


if __name__ == "__main__":
    nbformat.write(notebook(), FOLDER / "tutorial.ipynb")
