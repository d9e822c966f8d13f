"""Turning samples into figures, and figures into tables."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

from benchmarks.rig import Bench, Cost

Row = dict[str, float | list[float] | None]


@dataclass
class Result:
    """What one part found: a row for each side or case, and its keys of the last line."""

    title: str
    rows: dict[str, Row] = field(default_factory=dict)
    keys: dict[str, float] = field(default_factory=dict)

    def figure(self, row: str, column: str) -> float:
        value = self.rows[row][column]
        assert isinstance(value, int | float)
        return value

    def ratio(self, key: str, column: str, over: str, under: str) -> None:
        """Set a key, if both sides were run."""
        if over in self.rows and under in self.rows:
            self.keys[key] = rounded(self.figure(over, column) / self.figure(under, column))

    def table(self) -> str:
        columns = list(dict.fromkeys(column for row in self.rows.values() for column in row))
        cells = [["", *columns]]
        cells += [[name, *(_shown(row.get(c)) for c in columns)] for name, row in self.rows.items()]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])
            for name, *rest in cells
        ]
        keys = [f"{key} = {_shown(value)}" for key, value in self.keys.items()]
        return "\n".join([self.title, *(f"  {line}" for line in lines + keys), ""])


def rounded(value: float) -> float:
    return round(value) if abs(value) >= 1000 else float(f"{value:.3g}")


def cost_row(bench: Bench, costs: Sequence[Cost], units: int, peak_mb: float) -> Row:
    """Medians over the repeats, for each unit of work."""
    broker = median(cost.broker_cpu for cost in costs) / units * 1e6
    each = [cost.cpu / units * 1e6 for cost in costs]
    return {
        "cpu_us": rounded(median(each)),
        "cpu_us_range": [rounded(min(each)), rounded(max(each))],
        "per_second": rounded(units / median(cost.wall for cost in costs)),
        "peak_mb": round(peak_mb),
        "broker_cpu_us": None if bench.broker_pid is None else rounded(broker),
    }


def latency_row(repeats: Sequence[Sequence[float]]) -> Row:
    """Medians over the repeats of each one's percentiles. The samples are in seconds."""
    p99s = [_percentile(samples, 0.99) * 1000 for samples in repeats]
    return {
        "p50_ms": rounded(median(median(samples) for samples in repeats) * 1000),
        "p99_ms": rounded(median(p99s)),
        "p99_ms_range": [rounded(min(p99s)), rounded(max(p99s))],
        "samples": sum(map(len, repeats)),
    }


def _percentile(samples: Sequence[float], share: float) -> float:
    return sorted(samples)[int(len(samples) * share)]


def _shown(value: float | list[float] | None) -> str:
    if isinstance(value, list):
        return " to ".join(map(_shown, value))
    return "-" if value is None else f"{value:,.10g}"
