"""Tables 1 to 5 of Basieva et al. (2017): who stole the jewellery, before and after a motive."""

from dataclasses import dataclass
from typing import Any

lazy import pandas as pd

from qcog.errors import InputError

_BINS = ("0", "0.5-10", *(f"{low}-{low + 9}" for low in range(11, 100, 10)))

# Suspect, stage, mean and SD in percent, then the percentage of participants in each bin.
_RATINGS = {
    1: (
        ("John", "prior", 0.9, 2.7, 87, 13, 0, 0, 0, 0, 0, 0, 0, 0, 0),
        ("John", "posterior", 0.9, 2.7, 87, 13, 0, 0, 0, 0, 0, 0, 0, 0, 0),
        ("Jane", "prior", 0.8, 2.5, 89, 11, 0, 0, 0, 0, 0, 0, 0, 0, 0),
        ("Jane", "posterior", 1.0, 2.7, 87, 13, 0, 0, 0, 0, 0, 0, 0, 0, 0),
        ("Chad", "prior", 1.5, 3.2, 76, 24, 0, 0, 0, 0, 0, 0, 0, 0, 0),
        ("Chad", "posterior", 34, 24, 0, 27, 7, 30, 7, 13, 3, 3, 7, 0, 3),
        ("Cheryl", "prior", 1.5, 3.5, 78, 20, 2, 0, 0, 0, 0, 0, 0, 0, 0),
        ("Cheryl", "posterior", 1.1, 2.7, 80, 20, 0, 0, 0, 0, 0, 0, 0, 0, 0),
        ("Matt", "prior", 11, 13, 31, 40, 16, 9, 2, 0, 0, 0, 2, 0, 0),
        ("Matt", "posterior", 7.8, 12, 34, 50, 13, 0, 0, 0, 0, 3, 0, 0, 0),
        ("Mary", "prior", 5.7, 7.8, 51, 36, 7, 4, 2, 0, 0, 0, 0, 0, 0),
        ("Mary", "posterior", 5.1, 7.7, 50, 40, 7, 0, 3, 0, 0, 0, 0, 0, 0),
        ("cleaner", "prior", 28, 19, 4, 22, 14, 27, 5, 20, 4, 0, 4, 0, 0),
        ("cleaner", "posterior", 16, 11, 10, 33, 27, 23, 7, 0, 0, 0, 0, 0, 0),
        ("gardener", "prior", 22, 13, 4, 24, 22, 38, 5, 5, 2, 0, 0, 0, 0),
        ("gardener", "posterior", 14, 9.5, 10, 44, 23, 20, 3, 0, 0, 0, 0, 0, 0),
        ("burglar", "prior", 24, 20, 15, 24, 18, 18, 5, 11, 7, 0, 2, 0, 0),
        ("burglar", "posterior", 17, 17, 20, 30, 27, 13, 4, 0, 3, 0, 3, 0, 0),
        ("others", "prior", 5.1, 11, 67, 22, 4, 4, 0, 3, 0, 0, 0, 0, 0),
        ("others", "posterior", 3.4, 10, 76, 17, 0, 0, 7, 0, 0, 0, 0, 0, 0),
    ),
    2: (
        ("John", "prior", 1.6, 4.1, 78, 20, 0, 2, 0, 0, 0, 0, 0, 0, 0),
        ("John", "posterior", 39, 28, 0, 11, 25, 18, 14, 7, 7, 4, 3, 0, 11),
        ("Jane", "prior", 2.9, 13.8, 85, 11, 2, 0, 0, 0, 0, 0, 0, 0, 2),
        ("Jane", "posterior", 0.8, 2.6, 89, 11, 0, 0, 0, 0, 0, 0, 0, 0, 0),
        ("Chad", "prior", 1.6, 4.7, 78, 20, 0, 2, 0, 0, 0, 0, 0, 0, 0),
        ("Chad", "posterior", 1.3, 3.2, 82, 18, 0, 0, 0, 0, 0, 0, 0, 0, 0),
        ("Cheryl", "prior", 1.3, 2.7, 76, 24, 0, 0, 0, 0, 0, 0, 0, 0, 0),
        ("Cheryl", "posterior", 1.2, 3.2, 86, 14, 0, 0, 0, 0, 0, 0, 0, 0, 0),
        ("Matt", "prior", 7.5, 8, 38, 38, 18, 6, 0, 0, 0, 0, 0, 0, 0),
        ("Matt", "posterior", 4.6, 5.3, 46, 47, 7, 0, 0, 0, 0, 0, 0, 0, 0),
        ("Mary", "prior", 7.4, 9, 40, 36, 20, 2, 0, 2, 0, 0, 0, 0, 0),
        ("Mary", "posterior", 4.4, 5.6, 50, 39, 11, 0, 0, 0, 0, 0, 0, 0, 0),
        ("cleaner", "prior", 20, 14, 15, 16, 25, 31, 7, 4, 0, 0, 2, 0, 0),
        ("cleaner", "posterior", 14, 13, 25, 32, 14, 25, 0, 0, 4, 0, 0, 0, 0),
        ("gardener", "prior", 18, 11, 11, 22, 24, 34, 7, 2, 0, 0, 0, 0, 0),
        ("gardener", "posterior", 12, 9, 22, 43, 14, 21, 0, 0, 0, 0, 0, 0, 0),
        ("burglar", "prior", 36, 25, 7, 15, 14, 15, 7, 27, 2, 2, 7, 0, 4),
        ("burglar", "posterior", 19, 21, 18, 39, 18, 7, 7, 4, 0, 4, 0, 3, 0),
        ("others", "prior", 4.0, 8.3, 73, 15, 5, 7, 0, 0, 0, 0, 0, 0, 0),
        ("others", "posterior", 3.2, 7.5, 75, 18, 0, 7, 0, 0, 0, 0, 0, 0, 0),
    ),
}


@dataclass(frozen=True)
class Experiment:
    """The mean ratings of one experiment. The distributions are in percent, as printed.

    `evidence` is P(motive), and `reverse` is P(motive | the key suspect is the thief).
    """

    hypotheses: tuple[str, ...]
    prior: tuple[float, ...]
    posterior: tuple[float, ...]
    suspect: str
    evidence: float
    reverse: float


def experiment(number: int) -> Experiment:
    """Return the means of Experiment 1 (Chad) or 2 (John).

    >>> experiment(1).prior[:3], experiment(1).posterior[:3]
    ((0.9, 0.8, 1.5), (0.9, 1.0, 34))
    """
    if number not in _RATINGS:
        raise InputError(f"Basieva et al. report experiments 1 and 2, found {number!r}.")
    names, _, means, *_ = zip(*_RATINGS[number], strict=True)
    key_suspect = ("Chad", 0.40, 0.79) if number == 1 else ("John", 0.41, 0.83)
    return Experiment(names[::2], means[::2], means[1::2], *key_suspect)


def table(number: int) -> pd.DataFrame:
    """Return one of the paper's tables, in percent.

    Tables 1 and 2 summarise the two experiments, in a layout that every command for updates
    reads. Table 3 is a typical prior, and Tables 4 and 5 are beliefs in groups of suspects.

    >>> table(4)
                            group  belief
    0  family, neighbors, others      10
    1          gardener, cleaner      40
    2                    burglar      50
    """
    if number in _RATINGS:
        return pd.DataFrame(_RATINGS[number], columns=["hypothesis", "stage", "mean", "sd", *_BINS])
    shared_groups = ["gardener, cleaner", "burglar"]
    tables: dict[int, dict[str, Any]] = {
        3: {"hypothesis": experiment(1).hypotheses, "prior": [0] * 6 + [20, 20, 50, 10]},
        4: {"group": ["family, neighbors, others", *shared_groups], "belief": [10, 40, 50]},
        5: {
            "group": ["Chad", "family without Chad, neighbors, others", *shared_groups],
            "belief": [10, 0, 40, 50],
        },
    }
    if number not in tables:
        raise InputError(f"Basieva et al. print tables 1 to 5, found {number!r}.")
    return pd.DataFrame(tables[number])
