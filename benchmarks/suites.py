"""Discovery of the benchmark suites, which are this package's subpackages."""

from pathlib import Path


def find_suite_modules(module_name: str) -> dict[str, str]:
    """Map the command name of each suite that has a `module_name`.py to that module's import path."""
    suites = sorted(path.parent.name for path in Path(__file__).parent.glob(f"*/{module_name}.py"))
    return {suite.replace("_", "-"): f"benchmarks.{suite}.{module_name}" for suite in suites}
