"""`python -m benchmarks shifts`."""

from benchmarks.options import create_app
from benchmarks.shifts import fine_tuning, tabular

app = create_app("Fine-tuning on real shifts, and tables without a shift.")
app.command("fine-tuning")(fine_tuning.measure_fine_tuning)
app.command("tabular")(tabular.measure_tables)
