"""MkDocs hooks that generate pages from the code and convert formulas to MathML."""

import html
import re
import sys
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

import sympy
from latex2mathml.converter import convert
from mkdocs.structure.files import File

import qcog
from qcog.api.runs import RunOptions, SaveOptions
from qcog.storage.schema import KINDS
from qcog.tables.options import TableOptions

ROOT = Path(__file__).parents[1]
TOPICS = sorted({path.stem for path in ROOT.glob("derivations/*.py")} - {"__init__", "steps"})
FORMULA_PATTERN = re.compile(r'(?<=class="arithmatex">)\\([(\[])(.*?)\\[)\]]', re.DOTALL)


def on_config(config):
    """Make the derivations importable, and add them to the navigation."""
    sys.path.insert(0, str(ROOT))  # derivations/ is not installed
    config.nav.append({"Derivations": [f"derivations/{topic}.md" for topic in TOPICS]})


def on_files(files, config):
    """Add the generated pages, the licence, the citation file and the examples to `files`."""
    pages = {
        "index.md": (ROOT / "README.md").read_text(encoding="utf-8"),
        "CHANGELOG.md": (ROOT / "CHANGELOG.md").read_text(encoding="utf-8"),
        "api.md": build_api_reference(),
        **{f"derivations/{topic}.md": build_derivation_page(topic) for topic in TOPICS},
    }
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    for path in [ROOT / "LICENSE", ROOT / "CITATION.cff", *ROOT.glob("examples/**/*.*")]:
        name = path.relative_to(ROOT).as_posix()
        files.append(File.generated(config, name, abs_src_path=str(path)))
    return files


def on_page_markdown(markdown, page, **_):
    """Rewrite repository-relative links for the site, whose root is docs/."""
    if page.file.src_uri.startswith("examples/"):
        return markdown.replace("](../docs/", "](../")
    markdown = re.sub(r"\]\((?:\.\./|docs/)", "](", markdown)
    markdown = re.sub(r"\]\((derivations/\w+)\.py\)", r"](\1.md)", markdown)
    return markdown.replace("](README.md", "](index.md")


def on_page_content(content, **_):
    """Convert the LaTeX formulas in the HTML `content` to MathML."""

    def convert_to_mathml(match):
        display = "block" if match[1] == "[" else "inline"
        return convert(html.unescape(match[2]), display=display)

    return FORMULA_PATTERN.sub(convert_to_mathml, content)


def build_api_reference():
    """Return the Markdown source of the API reference."""
    public_objects = [getattr(qcog, name) for name in qcog.__all__]
    classes = [item for item in public_objects if isinstance(item, type)]
    sections = {
        "Functions": [item for item in public_objects if callable(item) and item not in classes],
        "Shared options": [SaveOptions, RunOptions, TableOptions],
        "Classes": dict.fromkeys([*classes, *map(resolve_name, KINDS.values())]),
    }
    blocks = ["# Python API", "Every function here is reached as `qcog.NAME`."]
    for heading, items in sections.items():
        blocks.append(f"## {heading}")
        blocks += [
            f"::: {item.__module__}.{item.__qualname__}\n    options: {{heading_level: 3}}"
            for item in items
        ]
    return "\n\n".join(blocks)


def build_derivation_page(topic):
    """Return the Markdown source of the page for the module `derivations.<topic>`."""
    module = import_module(f"derivations.{topic}")
    title, _, introduction = module.__doc__.partition("\n")
    blocks = [f"# {title if title.endswith(' al.') else title.rstrip('.')}", introduction]
    for step in module.derive_steps():
        blocks.append(step.text)
        if step.formula is not None:
            blocks.append(f"$$\n{sympy.latex(step.formula)}\n$$")
    blocks.append(f"Run `python -m derivations.{topic}` in a clone to check each step.")
    return "\n\n".join(blocks)
