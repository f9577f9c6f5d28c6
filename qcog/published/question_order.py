"""The Clinton/Gore poll, the best-known effect of question order."""

import pandas as pd


def clinton_gore() -> pd.DataFrame:
    """Return counts of whether Bill Clinton and Al Gore are honest and trustworthy, by order.

    A Gallup poll reported by Moore (2002, Public Opinion Quarterly, 66, 80-91). The counts are
    recovered from the proportions and sample sizes in Table 1 of Wang and Busemeyer (2013).

    >>> clinton_gore().groupby("first")["count"].sum().to_dict()
    {'Clinton': 447, 'Gore': 432}
    """
    return pd.DataFrame(
        {
            "first": ["Clinton"] * 4 + ["Gore"] * 4,
            "second": ["Gore"] * 4 + ["Clinton"] * 4,
            "first_answer": ["yes", "yes", "no", "no"] * 2,
            "second_answer": ["yes", "no"] * 4,
            "count": [219, 20, 79, 129, 243, 86, 11, 92],
        }
    )
