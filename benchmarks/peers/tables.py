"""The peer comparison table of docs/speed.md."""

from benchmarks import provenance
from benchmarks.formatting import format_duration, render_table
from benchmarks.storage import read_result
from keras_disent.runs.task_files import get_task_recipes, read_task_file

TASKS = "usps_mnist", "svhn_mnist", "office31"


def render_tables() -> dict[str, str]:
    results = {task: read_result(f"peers/{task}") for task in TASKS}
    titles = {task: read_task_file(task)["title"] for task in TASKS}
    rows = [
        [
            titles[task],
            f"{peer['library']}'s {peer['method']}",
            f"{peer['accuracy']:.1%}",
            format_duration(peer["seconds"]),
            name,
            f"{peer[f'{prefix}_accuracy']:.1%}",
            format_duration(peer[f"{prefix}_seconds"]),
            f"**{peer['seconds'] / peer[f'{prefix}_seconds']:.2g}×**",
        ]
        for task in TASKS
        for peer in results[task]["peers"]
        for prefix, name in (("our", f"{peer['our_steps']:.0f} steps"), ("labeler", "`PseudoLabeler`"))
        if f"{prefix}_seconds" in peer
    ]
    recipes = [
        (provenance.load_recipe(results[task]["recipe"]), get_task_recipes(task)[0].resolved()) for task in TASKS
    ]
    notes = [provenance.describe_recipe_drift(recipes, list(titles.values()))]
    header = "Task", "Peer's best method", "Accuracy ↑", "Time ↓", "Ours", "Accuracy ↑", "Time ↓", "Speedup ↑"
    hardware = [result["hardware"] for result in results.values()]
    return {"peer-comparison": render_table(header, rows, hardware, text_columns=2, notes=notes)}
