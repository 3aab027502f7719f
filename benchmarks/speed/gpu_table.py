"""The table of `benchmarks/gpu.py`, with one column per backend."""

from pathlib import Path
from statistics import mean

from benchmarks.formatting import format_duration, render_table
from benchmarks.storage import RESULTS_DIRECTORY, Row
from keras_disent.files import read_json

RESULT_DIRECTORY = RESULTS_DIRECTORY / "speed"


def format_column(result: Row) -> dict[str, str]:
    comparisons, throughput = result["checkpoints"].values(), result["images_a_second"]
    accuracy = result["tuned_accuracy"]
    return {
        "Checkpoints × images compared with the CPU": f"{len(comparisons)} × {result['images']:,}",
        "Labels equal to the CPU's": f"{mean(each['same_labels'] for each in comparisons):.2%}",
        "Largest difference in a probability": f"{max(each['gap'] for each in comparisons):.2g}",
        f"`{result['tuned']}` on scikit-learn's digits": f"{result['untuned_accuracy']:.1%}",
        f"The same after {result['steps']} steps of fine-tuning": f"{accuracy['here']:.1%}",
        "The same, saved and then loaded on the CPU": f"{accuracy['cpu']:.1%}",
        "A step of that fine-tuning": format_duration(result["fine_tuning"]["step"]),
        "Its first steps, with any compiling": format_duration(result["fine_tuning"]["start"]),
        f"A step of the compact `{result['small_task']}` model": format_duration(result["training"]["step"]),
        "`predict`, images a second": f"{throughput['here']:,.0f}",
        "The same on that machine's CPU": f"{throughput['cpu']:,.0f}",
    } | (format_backbone(result["backbone"]) if "backbone" in result else {})


def format_backbone(rates: Row) -> dict[str, str]:
    return {
        "SigLIP 2 from JPEGs of 256×256, images a second": f"{rates['ours']:,.0f}",
        "The same in Transformers, in bfloat16": f"{rates['transformers']:,.0f}",
        "Lowest cosine between the two libraries' features": f"{rates['cosine']:.4f}",
    }


def render_gpu_table(directory: Path = RESULT_DIRECTORY) -> str:
    results = [read_json(path) for path in sorted(directory.glob("gpu-*.json"))]
    if not results:
        return "No run has been recorded.\n"
    columns = list(map(format_column, results))
    measures = dict.fromkeys(measure for column in columns for measure in column)
    header = "Measure", *(f"`{result['backend']}`" + ("" if result["gpu"] else ", no GPU") for result in results)
    rows = [(measure, *(column.get(measure, "") for column in columns)) for measure in measures]
    return render_table(header, rows, (result["hardware"] for result in results))
