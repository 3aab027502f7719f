"""`python -m benchmarks speed`."""

from benchmarks.options import create_app
from benchmarks.speed import backbone, operations, startup, training

app = create_app("Time and peak memory. Run these on an idle machine.")
app.command("headline")(training.measure_headline)
app.command("step")(training.print_step_time)
app.command("backbone")(backbone.measure_throughput)
app.command("quantization")(backbone.measure_quantization)
app.command("startup")(startup.measure_startup)
app.command("operations")(operations.measure_operations)
