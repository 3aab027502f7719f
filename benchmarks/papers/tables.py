"""The tables of the papers benchmark."""

from benchmarks.formatting import render_table
from benchmarks.papers import disentanglement
from benchmarks.papers.claims import render_claims


def render_tables() -> dict[str, str]:
    return {"claims": render_claims(), "disentanglement": render_disentanglement()}


def render_disentanglement() -> str:
    lines = []
    for row in sorted(disentanglement.RESULTS.read_rows(), key=lambda row: (row["checkpoint"], row["align_style"])):
        variant = ("on" if row["align_style"] else "off") + (", as shipped" if row["is_shipped"] else "")
        scores = row["mig"], row["sap"], *row["dci"].values()
        lines.append([f"`{row['checkpoint']}`", variant, *(f"{score:.2f}" for score in scores)])
    header = "Checkpoint", "`align_style`", "MIG", "SAP", "Disentanglement", "Completeness", "Informativeness"
    return render_table(header, lines, text_columns=2) if lines else "No run has been recorded.\n"
