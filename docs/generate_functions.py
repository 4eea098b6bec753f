"""Writes functions.md from the function registry. Run: python docs/generate_functions.py"""

from pathlib import Path

from tql.engine.functions.registry import Function, all_functions

PAGE = Path(__file__).with_name("functions.md")
INTRODUCTION = """# Functions

Names may be written in any case. A NULL argument gives NULL unless the description says otherwise, and aggregates
skip NULLs. This page is generated from the registry by `python docs/generate_functions.py`.
"""
HEADINGS = {
    "aggregates": "Aggregates",
    "statistics": "Statistical aggregates",
    "quantiles": "Quantiles and the mode",
    "picking": "Aggregates that pick or collect",
    "window_functions": "Window functions",
    "reductions": "Within a row",
    "shapes": "Shapes",
    "reshaping": "Reshaping",
    "items": "Items",
    "searching": "Sorting and searching within a row",
    "logic": "Masks",
    "membership": "Membership",
    "vectors": "Vectors",
    "matrices": "Matrices",
    "boxes": "Boxes",
    "images": "Images",
    "augmentations": "Random augmentations",
    "json_access": "JSON",
    "relevance": "Text search",
    "randomness": "Random numbers and weights",
    "numeric": "Numbers, element by element",
    "rounding": "Rounding",
    "trigonometry": "Trigonometry",
    "bits": "Bits",
    "conditionals": "NULLs and choices",
    "text": "Text",
    "substrings": "Parts of text",
    "editing": "Editing text",
    "formatting": "Formatting",
    "patterns": "Patterns and regular expressions",
    "encodings": "Encodings",
    "hashes": "Hashes",
    "date_parts": "Parts of dates",
    "date_steps": "Steps of the calendar",
    "making_times": "Making dates and timestamps",
    "time_formats": "Formats of times",
    "time_zones": "Time zones",
    "intervals": "Making intervals",
    "labels": "Class labels",
}


def table_row(function: Function) -> str:
    name, *other_names = function.names
    call = ", ".join(f"`{part}`" for part in [function.usage(name), *other_names])
    cells = [call, function.description, f"`{function.example}`"]
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def page() -> str:
    rows: dict[str, list[str]] = {family: [] for family in HEADINGS}
    for function in dict.fromkeys(all_functions().values()):
        rows[function.build.__module__.rpartition(".")[2]].append(table_row(function))
    header = "| Function | Result | Example |\n| --- | --- | --- |\n"
    sections = [f"## {HEADINGS[family]}\n\n{header}" + "\n".join(lines) + "\n" for family, lines in rows.items()]
    return "\n".join([INTRODUCTION, *sections])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
