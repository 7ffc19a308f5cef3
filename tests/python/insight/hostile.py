"""A function whose file name and source are full of what a careless writer would take for code."""

import os
import runpy

NAME = os.fsdecode(b"""a "b" 'c' %s <img src=x> \\ \xc3\xa9 \xff \x1b[2J.py""")
SHOWN = """a "b" 'c' %s <img src=x> \\ é \\xff \\x1b[2J.py"""
SOURCE = """
def double(x):
    return x * 2  # </table><script>alert(1)</script> &amp; */ é
"""


def function_in(folder):
    (folder / NAME).write_text(SOURCE, encoding="utf-8")
    return runpy.run_path(str(folder / NAME))["double"]
