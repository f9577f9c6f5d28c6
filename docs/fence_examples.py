"""A Griffe extension that renders the doctests in docstrings as code blocks."""

import re

import griffe

DOCTEST_PATTERN = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)


class FenceExamples(griffe.Extension):
    """Wraps doctests in code fences, since Markdown parses `>>>` as a block quote."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = DOCTEST_PATTERN.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)
