"""Every published measurement, behind one command: `python -m benchmarks --help`.

Each subpackage is a suite, discovered by its file names:

- `commands.py` defines `app`, a `typer.Typer`, which becomes `python -m benchmarks SUITE`.
- `tables.py` defines `render_tables()`, which maps each `NAME` to the content of `docs/tables/NAME.md`.

A suite writes its figures under `benchmarks/results`, and renders its tables from those files alone.
"""
