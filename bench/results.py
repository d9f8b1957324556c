"""The results as one JSON file, and as a table: results.py FILE prints that of a saved file."""

import json
import sys
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path

from harness import Row

HEADING = (
    "| Work | tensord | Best peer | Its figure | Ratio | Target | Other peers |\n"
    "|---|--:|---|--:|--:|--:|---|"
)


@dataclass
class Results:
    machine: str
    peak_gflops: float  # of one core
    rows: list[Row] = field(default_factory=list)

    @staticmethod
    def load(path: Path) -> "Results":
        saved = json.loads(path.read_text())
        return Results(saved["machine"], saved["peak_gflops"], [Row(**r) for r in saved["rows"]])

    def merge_into(self, path: Path) -> None:
        """Saved rows of other work stay where they are, unless they are from another machine."""
        saved = Results.load(path) if path.exists() else self
        by_work = grouped(saved.rows if saved.machine == self.machine else []) | grouped(self.rows)
        lines = ",\n".join(json_line(row) for rows in by_work.values() for row in rows)
        facts = f'"machine": {json.dumps(self.machine)}, "peak_gflops": {self.peak_gflops}'
        path.write_text(f'{{{facts}, "rows": [\n{lines}\n]}}\n')

    def caption(self) -> str:
        return f"{self.machine}, each with an FMA peak of {self.peak_gflops:.0f} GFLOP/s"


def grouped(rows: list[Row]) -> dict[tuple[str, str], list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row.part, row.work].append(row)
    return groups


def json_line(row: Row) -> str:
    others = {name: round(ratio, 3) for name, ratio in row.slower_peers.items()}
    rounded = {"ratio": round(row.ratio, 3), "slower_peers": others}
    return json.dumps(asdict(row) | rounded, ensure_ascii=False)


def table_line(row: Row) -> str:
    target = f"{row.target:.2f}{', missed' if row.ratio < row.target else ''}" if row.target else ""
    others = "; ".join(f"{name}: {ratio:.2f}" for name, ratio in row.slower_peers.items())
    cells = [row.work, row.ours, row.peer, row.theirs, f"{row.ratio:.2f}", target, others]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    results = Results.load(Path(sys.argv[1]))
    print(results.caption(), "", HEADING, *map(table_line, results.rows), sep="\n")
