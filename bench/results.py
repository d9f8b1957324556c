"""The results as JSON, and as a table: results.py FILE... prints saved files side by side."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from itertools import zip_longest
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

    def vectors(self) -> str:
        """The instruction set, which stands between the processor's name and its cores."""
        return self.machine.split(", ")[-2]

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


def cells_of(row: Row | None) -> str:
    if row is None:
        return "not measured | |"
    return f"{row.ours} | {row.peer}: {row.theirs} | {row.ratio:.2f}"


def side_by_side(machines: list[Results]) -> Iterator[str]:
    """The lines of a table with three columns for each machine."""
    yield "| Work |" + "".join(f" {it.vectors()} | Best peer | Ratio |" for it in machines)
    yield "|---|" + "--:|---|--:|" * len(machines)

    groups = [grouped(it.rows) for it in machines]
    for part, work in dict.fromkeys(key for group in groups for key in group):
        for rows in zip_longest(*(group.get((part, work), []) for group in groups)):
            yield f"| {work} | {' | '.join(map(cells_of, rows))} |"


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    saved = [Results.load(Path(name)) for name in sys.argv[1:]]
    print(*(it.caption() for it in saved), "", *side_by_side(saved), sep="\n")
