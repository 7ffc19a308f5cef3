"""Includes go one way between the folders of the source."""

import re
from pathlib import Path

SOURCE = Path(__file__).parents[2] / "src"

# A folder may include those of earlier rows, and no other of its own row.
LAYERS = [
    {"support"},
    {"ir"},
    {"calculator", "passes"},
    {"codegen"},
    {"resources"},
    {"cpu", "cuda"},
    {"runtime"},
    {"ops"},
    {"transforms"},
    {"jit"},
    {"export", "insight"},
    {"frontend"},
    {"checks", "descriptors"},
    {"nn", "extras"},
    {"capi"},
]
LEVELS = {folder: level for level, row in enumerate(LAYERS) for folder in row}


def includes(folder):
    """Each file, with each other folder of the source that it includes from."""
    return [
        (str(path.relative_to(SOURCE)), other)
        for path in sorted((SOURCE / folder).rglob("*.*"))
        for other in re.findall(r'(?m)^\s*#\s*include "(?:\.\./)*(\w+)/', path.read_text())
        if other not in (folder, "tegula")
    ]


def test_every_folder_has_a_layer():
    assert {path.name for path in SOURCE.iterdir() if path.is_dir()} == set(LEVELS)


def test_includes_go_one_way():
    assert ("runtime/devices.cpp", "cpu") in includes("runtime")
    backward = [
        (file, other)
        for folder, level in LEVELS.items()
        for file, other in includes(folder)
        if LEVELS[other] >= level
    ]
    assert backward == []


def test_operators_are_written_on_the_public_api():
    used = {other for folder in ("checks", "nn", "extras") for _, other in includes(folder)}
    assert used == {"checks", "descriptors"}
