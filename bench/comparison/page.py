"""Copies the comparison's summary into docs/performance.md."""

import re
from pathlib import Path

from .install import ROOT

PAGE = ROOT / "docs" / "performance.md"


def update_page(results: Path) -> None:
    source = results / "summary.md"
    if not source.exists():
        raise SystemExit(f"compare: there is no {source}; run bench/compare.py first")
    block = f"<!-- summary -->\n{source.read_text().strip()}\n<!-- end -->"
    PAGE.write_text(
        re.sub(r"(?s)<!-- summary -->.*?<!-- end -->", lambda _: block, PAGE.read_text())
    )
