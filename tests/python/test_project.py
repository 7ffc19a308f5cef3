"""The examples, the manual's code and the generated files stay true."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import tegula as tg

ROOT = Path(__file__).resolve().parents[2]


def output_of(script, *arguments):
    done = subprocess.run(
        [sys.executable, ROOT / script, *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_first_example_is_one_verified_kernel():
    output = output_of("examples/01_add_rms_quant.py")
    assert "1 kernel for cpu" in output
    assert "match the calculator" in output


@pytest.mark.parametrize(
    ("example", "claim", "count"),
    [
        ("03_tiled_matmul.py", "1 kernel, and it matches NumPy", 3),
        ("04_flash_attention.py", "1 kernel for cpu", 1),
        ("05_split_k.py", "It matches NumPy", 1),
        ("06_grouped_matmul.py", "1 kernel for cpu", 1),
        ("07_paged_attention.py", "It matches NumPy", 1),
        ("08_expert_routing.py", "1 kernel for cpu", 1),
        ("09_mxfp8_linear.py", "2 kernels, and it matches NumPy", 1),
        ("10_int4_linear.py", "1 kernel, and it matches NumPy", 1),
        ("11_top_p_sampling.py", "It matches NumPy", 1),
    ],
)
def test_the_other_examples_match_numpy(example, claim, count):
    assert output_of(f"examples/{example}").count(claim) == count


def test_a_custom_layer_trains_as_in_eager():
    assert "100% are right" in output_of("examples/12_train_a_custom_layer.py")


def test_distilgpt2_writes_the_same_text_with_swapped_layers():
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download("distilbert/distilgpt2", "model.safetensors")
    except OSError as error:
        pytest.skip(f"distilgpt2 cannot be downloaded: {error}")
    # 13 norms and 6 GELUs, for each of 40 tokens.
    assert "19 layers swapped: 2 kernels, 760 launches" in output_of("examples/02_distilgpt2.py")


def test_the_stubs_and_the_table_of_operations_are_current():
    assert output_of("tools/describe_ops.py", "--check") == ""


PAGES = (
    "python tiles nn pytorch torch-compile random debugging profiling export architecture".split()
)
PAGES += ["extra-operators", "torch-functions", "gradients"]


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{page}.md" for page in PAGES)])
def test_the_manuals_python_runs(page):
    blocks = re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / page).read_text())
    assert blocks
    exec(compile("\n".join(blocks), page, "exec"), {})


def test_other_frameworks_names_lead_to_ops():
    sections = (ROOT / "docs/other-names.md").read_text().split("\n## ")[1:]
    lower, snake = (re.findall(r"\w+", section.partition("\n")[2]) for section in sections[:2])
    names = {name.lower() for name in lower}
    names |= {re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower() for name in snake}
    names |= set(re.findall(r"`(\w+)`", sections[2]))
    assert len(names) > 100
    assert names - set(tg._core.ops) == set()
    operators = set(re.findall(r"`(\w+)`", sections[3]))
    assert len(operators) > 10
    assert operators - set(vars(tg.nn)) == set()
