"""The command line of benchmarks/run."""

import argparse
import dataclasses
import shlex
from dataclasses import dataclass
from pathlib import Path

from parts import PARTS
from programs import ROOT

WORKLOADS = ("mlp", "resnet18", "gpt2")
PEERS = ("eager", "inductor")
DESCRIPTION = """Measures Greenroom beside its peers, prints tables, and writes them as JSON.
The exit status is 1 if a part fails, a result is wrong or a target is missed."""
# These say where files are, or what to do with the figures, and change none.
_NOT_MEASURING = ("parts", "cache", "trace", "results", "publish", "publish_from")


@dataclass(frozen=True)
class Options:
    parts: tuple[str, ...] = tuple(name for name, part in PARTS.items() if part.default)
    threads: int = 2
    rounds: int = 5
    seconds: float = 0.5
    models: tuple[str, ...] = ()
    exporters: tuple[str, ...] = ("dynamo",)
    batch: int = 8
    workloads: tuple[str, ...] = WORKLOADS
    peers: tuple[str, ...] = PEERS
    reduced: bool = False
    shapes: int = 10_000
    ranks: int = 2
    trace: Path | None = None
    instances: Path | None = None
    cache: Path = ROOT / ".deps/models"
    results: Path | None = None
    publish: bool = False
    publish_from: Path | None = None

    @property
    def slow_rounds(self) -> int:
        """For work whose step takes seconds."""
        return (self.rounds + 1) // 2

    def command(self, part: str) -> str:
        """Measures `part` alone, in the same way."""
        words = ["benchmarks/run", "--parts", part]
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.name == "instances":
                words += ["--instances", "FOLDER"] if part == "plans" else []
            elif field.name not in _NOT_MEASURING and value != field.default:
                values = () if value is True else value if isinstance(value, tuple) else (value,)
                words += [f"--{field.name}", *map(str, values)]
        return shlex.join(words)


def _parser() -> argparse.ArgumentParser:
    parts = (f"  {'*' if p.default else ' '} {name:21} {p.summary}" for name, p in PARTS.items())
    parser = argparse.ArgumentParser(
        prog="benchmarks/run",
        description=DESCRIPTION,
        epilog="\n".join(["parts (* by default):", *parts]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
    )
    add = parser.add_argument
    add("--parts", nargs="*", choices=PARTS, metavar="PART", help="see below")
    add("--threads", type=int, metavar="N", help=f"of each engine; {Options.threads}")
    add(
        "--rounds",
        type=int,
        metavar="N",
        help=f"turns of each engine; {Options.rounds}, or half for slow steps",
    )
    add("--seconds", type=float, help=f"the length of a turn; {Options.seconds}")
    add(
        "--models",
        nargs="+",
        metavar="NAME",
        help="in place of a part's own; any of torchvision's classifiers too",
    )
    add("--exporters", nargs="+", choices=("dynamo", "torchscript"), help="dynamo by default")
    add("--batch", type=int, metavar="N", help=f"for the part batch; {Options.batch}")
    add("--workloads", nargs="+", choices=WORKLOADS, help="for training; all by default")
    add("--peers", nargs="+", choices=PEERS, help="for training and budgets; both by default")
    add("--reduced", action="store_true", help="trains at the tests' sizes, except for budgets")
    add("--shapes", type=int, metavar="N", help=f"for dynamic-shapes; {Options.shapes}")
    add("--ranks", type=int, metavar="N", help=f"for data-parallel; {Options.ranks}")
    add("--trace", type=Path, metavar="FILE", help="for data-parallel: keeps rank 0's trace")
    add(
        "--instances",
        type=Path,
        metavar="FOLDER",
        help="for plans: holds MiniMalloc's A.1048576.csv to K.1048576.csv, and idealloc's "
        "G_1.csv, resnet50.csv, pangu_2.6B.csv, S_1.csv and Y_1.csv",
    )
    add("--cache", type=Path, metavar="FOLDER", help="of the exports; .deps/models")
    add("--results", type=Path, metavar="FILE", help="the JSON; a new file in .deps/results")
    add("--publish", action="store_true", help="rewrites docs/performance.md's tables and plots")
    add("--publish-from", type=Path, metavar="FILE", help="does that from an earlier run's JSON")
    return parser


def parse() -> Options:
    parser = _parser()
    given = vars(parser.parse_args())
    for name, value in given.items():
        if isinstance(value, list):
            given[name] = tuple(value)
    options = Options(**given)
    bounds = {"threads": 0, "rounds": 0, "seconds": 0, "batch": 0, "shapes": 4, "ranks": 1}
    for name, bound in bounds.items():
        if not getattr(options, name) > bound:
            parser.error(f"--{name} must be over {bound}")
    if "plans" in options.parts and not options.instances:
        parser.error("the part plans needs --instances")
    return options
