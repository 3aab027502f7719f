"""The speed suite's tables, for docs/speed.md."""

from benchmarks import provenance
from benchmarks.formatting import format_duration, format_percent, render_table, render_template
from benchmarks.speed.gpu_table import render_gpu_table
from benchmarks.speed.training import HEADLINE_TASK
from benchmarks.storage import read_result
from keras_disent.runs.task_files import get_task_recipes

PAPER_STEPS = 4000
"""The step from which the `paper` preset's accuracy stays near the published figure."""


def render_tables() -> dict[str, str]:
    return {
        "speed-headline": render_headline(),
        "speed-backbone": render_backbone(),
        "speed-startup": render_startup(),
        "speed-operations": render_operations(),
        "gpu": render_gpu_table(),
    }


def render_headline() -> str:
    result = read_result("speed/headline")
    paper_seconds = PAPER_STEPS * result["paper_step_seconds"]
    paper_title = f"{PAPER_STEPS:,} steps of the `paper` preset, **extrapolated** from {result['paper_steps_timed']}"
    rows = [
        (f"The whole `train --task {HEADLINE_TASK}` command", format_duration(result["seconds"])),
        ("Of that, training the adapted model", format_duration(result["train_seconds"])),
        ("Its accuracy", f"{result['accuracy']:.2%}"),
        (paper_title, format_duration(paper_seconds)),
        ("Speedup", f"**{paper_seconds / result['seconds']:.0f}×**"),
    ]
    recipes = provenance.load_recipe(result["recipe"]), get_task_recipes(HEADLINE_TASK)[0].resolved()
    notes = [provenance.describe_recipe_drift([recipes])]
    return render_table(("Measure", "Result"), rows, [result["hardware"]], notes=notes)


def render_backbone() -> str:
    result, quantization = read_result("speed/backbone"), read_result("speed/quantization")
    libraries = {
        "transformers": "Transformers, float32",
        "ours": "**Ours**, 8 bits",
        "quantize_dynamic": "ONNX Runtime's `quantize_dynamic`",
        "openvino": "OpenVINO, not quantized",
    }
    reference_rates = {row["files"]: row["rate"] for row in result["rows"] if row["library"] == "transformers"}
    rows = [
        (
            {"small": "256×256", "phone": "12 megapixels"}[row["files"]],
            libraries[row["library"]],
            f"{row['rate']:.2f}",
            f"{row['rate'] / reference_rates[row['files']]:.1f}×",
            f"{row['cosine']:.3f}",
        )
        for row in result["rows"]
    ]
    header = "JPEG files", "SigLIP 2 by", "Photos a second ↑", "Speedup ↑", "Cosine to Transformers' features ↑"
    scores = quantization["checkpoints"].values()
    return render_template(
        "backbone",
        table=render_table(header, rows, [result["hardware"]], text_columns=2),
        image_count=quantization["images"],
        checkpoint_count=len(scores),
        float32=format_percent([each["float32"] for each in scores], 2),
        quantized=format_percent([each["8-bit"] for each in scores], 2),
        agreement=format_percent(min(each["equal"] for each in scores)),
    )


def render_startup() -> str:
    result = read_result("speed/startup")
    usages, rows = result["usages"], []
    for name, title, reference in (
        ("keras", '`python -c "import keras"`', None),
        ("digit", "**`keras-disent predict dicyr-digits`**", "keras"),
        ("transformers", "SigLIP 2 in Transformers", None),
        ("photo", "**`keras-disent predict dsr-pacs-photo-sketch`**", "transformers"),
    ):
        usage = usages[name]
        speedup = f"**{usages[reference]['seconds'] / usage['seconds']:.1f}×**" if reference else ""
        first_use = format_duration(usage["first_seconds"]) if reference else ""
        rows.append((title, format_duration(usage["seconds"]), speedup, f"{usage['megabytes']:,.0f} MB", first_use))
    header = "One image", "Time ↓", "Speedup over the row above ↑", "Peak memory ↓", "First use ↓"
    return render_table(header, rows, [result["hardware"]])


def render_operations() -> str:
    result = read_result("speed/operations")
    rows = [
        (title, *(f"{format_duration(seconds)}, {megabytes:,.0f} MB" for seconds, megabytes in usages))
        for title, usages in result["usages"].items()
    ]
    recipes = provenance.load_recipe(result["recipe"]), provenance.resolve_default_recipe("dsr")
    header = "Operation", *(f"{size:,} examples" for size in result["sizes"])
    return render_table(header, rows, [result["hardware"]], notes=[provenance.describe_recipe_drift([recipes])])
