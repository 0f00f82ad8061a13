"""Copies results into docs/performance.md."""

import re
import shutil
from pathlib import Path

from .install import ROOT

PAGE = ROOT / "docs" / "performance.md"


def update_page(results: Path) -> None:
    """Puts each NAME.md of `results` between the page's `<!-- NAME -->` and `<!-- end -->`."""

    def refill(block: re.Match[str]) -> str:
        source = results / f"{block[1]}.md"
        if not source.exists():
            print(f"{block[1]}: kept, as there is no {source}")
            return block[0]
        print(f"{block[1]}: updated")
        text = source.read_text().strip()
        if source.with_suffix(".png").exists():
            shutil.copyfile(source.with_suffix(".png"), PAGE.with_name(f"{block[1]}.png"))
            text = f"![A chart of the tables below]({block[1]}.png)\n\n{text}"
        return f"<!-- {block[1]} -->\n{text}\n<!-- end -->"

    PAGE.write_text(re.sub(r"(?s)<!-- (\w+) -->\n.*?<!-- end -->", refill, PAGE.read_text()))
