"""`python -m benchmarks accuracy`."""

from benchmarks.accuracy import baselines, checkpoints, default_recipes, demo, loss_ablation, paper_curve, tasks
from benchmarks.options import create_app

app = create_app("Accuracy of the benchmark tasks, and of the default recipes on difficult targets.")
app.command("tasks")(tasks.train_tasks)
app.command("baselines")(baselines.measure_baselines)
app.command("cases")(default_recipes.measure_cases)
app.command("demo")(demo.measure_demo)
app.command("loss-ablation")(loss_ablation.measure_loss_ablation)
app.command("paper-curve")(paper_curve.measure_paper_curve)
app.command("checkpoints")(checkpoints.measure_checkpoints)
