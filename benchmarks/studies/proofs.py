"""The prover's decision rate and run time on random claims.

Run with `python -m benchmarks.studies.proofs`.
"""

import random
import time
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction

import qcog

SEQUENCES = ("{}", "{} then {}", "{} then {}", "{} then {} then {}", "{} or then {}")
UNORDERED = ("{} and {}", "{} or {}")
CONDITIONALS = ("{} | {}", "{} | {}", "{} | {} then {}")
CLAIM_KINDS = ("linear", "assumptions", "commute", "and/or", "conditionals", "products")


def generate_statement(rng: random.Random, kind: str) -> tuple[str, list[str]]:
    """Return a random expression of the given `kind` on 2 to 4 events, and its assumptions."""
    events = "ABCD"[: rng.randint(2, 4)]

    def draw_question(templates: Sequence[str] = SEQUENCES) -> str:
        names = rng.sample(events, 2)
        names.append(rng.choice([name for name in events if name != names[1]]))
        literals = [rng.choice(["", "", "~"]) + name for name in names]
        return f"P({rng.choice(templates).format(*literals)})"

    def draw_assumption(templates: Sequence[str]) -> str:
        right_side = rng.choice(
            [draw_question(), f"0.{rng.randint(1, 9)}", f"0.{rng.randint(11, 99)}"]
        )
        return f"{draw_question(templates)} {rng.choice(['<=', '>=', '>', '=='])} {right_side}"

    terms = [draw_question() for _ in range(rng.randint(2, 5))]
    assumptions = []
    if kind == "assumptions":
        assumptions = [draw_assumption(SEQUENCES) for _ in range(rng.randint(1, 3))]
    elif kind == "commute":
        assumptions = ["commute({}, {})".format(*rng.sample(events, 2)) for _ in events[1:]]
    elif kind == "and/or":
        terms[:2] = draw_question(UNORDERED), draw_question(UNORDERED)
    elif kind == "conditionals":
        terms = [
            draw_question(CONDITIONALS),
            *[draw_question(SEQUENCES + CONDITIONALS)] * rng.randint(0, 1),
        ]
        assumptions = [draw_assumption(CONDITIONALS) for _ in range(rng.randint(0, 2))]
    elif kind == "products":
        terms = [f"{draw_question()}*{draw_question()}", *terms[: rng.randint(1, 2)]]
    signed_terms = (
        f"{rng.choice('+-')} {rng.choice(['', '', '2*', '3*'])}{term}" for term in terms
    )
    return " ".join(signed_terms).removeprefix("+ "), assumptions


def generate_claim(rng: random.Random, kind: str) -> tuple[str, list[str]]:
    """Return a random inequality and its assumptions.

    Its limit is at or near the classical maximum, where the two theories are likely to differ.
    """
    expression, assumptions = generate_statement(rng, kind)
    maximum = qcog.bound(expression, given=assumptions, theory="classical", seconds=0.5).max
    attained_value = float(maximum.lower) if maximum and maximum.lower.is_finite else 0
    slack = rng.choice([0, 0, Fraction(1, 10), Fraction(1, 4), Fraction(1, 2), 1])
    limit = Fraction(attained_value).limit_denominator(100) + slack
    return f"{expression} {rng.choice(['<=', '<=', '<'])} {limit}", assumptions


def main() -> None:
    """Print the verdict counts and CPU times for each kind of claim."""
    print("| claims | number | proved | refuted | unknown | median | slowest |")
    print("|---|---|---|---|---|---|---|")
    for kind in CLAIM_KINDS:
        rng, verdict_counts, cpu_seconds = random.Random(kind), Counter(), []
        for _ in range(200 if kind == "linear" else 50):
            claim, assumptions = generate_claim(rng, kind)
            cpu_start = time.process_time()
            verdict_counts[qcog.prove(claim, given=assumptions, seconds=2).verdict] += 1
            cpu_seconds.append(time.process_time() - cpu_start)
        count_cells = " | ".join(
            str(verdict_counts[verdict]) for verdict in ("proved", "refuted", "unknown")
        )
        time_cells = (
            f"{sorted(cpu_seconds)[len(cpu_seconds) // 2]:.3f} s | {max(cpu_seconds):.2f} s"
        )
        print(f"| {kind} | {len(cpu_seconds)} | {count_cells} | {time_cells} |", flush=True)


if __name__ == "__main__":
    main()
